import { processor } from "weir";

interface Purchase {
  amount: number;
}

/** Adds a purchase to its user's total, and emits that. */
export const total = processor((record, cx) => {
  const user = record.key();
  if (user === null) throw new Error("the purchase has no user");
  const { amount } = record.json<Purchase>();
  const totals = cx.store<number>("totals");
  const total = (totals.get(user) ?? 0) + amount;
  totals.put(user, total);
  cx.emit(record.withJson({ total }));
});
