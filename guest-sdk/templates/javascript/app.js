import { processor } from "weir";

/** Adds a purchase to its user's total, and emits that. */
export const total = processor((record, cx) => {
  const user = record.key();
  if (user === null) throw new Error("the purchase has no user");
  /** @type {{ amount: number }} */
  const { amount } = record.json();
  /** @type {import("weir").Store<number>} */
  const totals = cx.store("totals");
  const total = (totals.get(user) ?? 0) + amount;
  totals.put(user, total);
  cx.emit(record.withJson({ total }));
});
