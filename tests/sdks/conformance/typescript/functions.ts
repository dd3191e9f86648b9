// Migration, aggregators and scalar functions.

import { aggregator, config, processor, scalar } from "weir";

/** Keeps and emits a number for each key. */
export const count = processor((record, cx) => {
  const key = record.key() ?? "";
  const counts = cx.store<number>("counts");
  const total = (counts.get(key) ?? 0) + 1;
  counts.put(key, total);
  cx.emit(record.withJson(total));
});

interface Counted {
  origin: string;
  total: number;
}

/** Keeps and emits an object for each key. */
export const countV2 = processor({
  onRecord(record, cx) {
    const key = record.key() ?? "";
    const counts = cx.store<Counted>("counts");
    const counted = counts.get(key) ?? { origin: "", total: 0 };
    counted.total += 1;
    counts.put(key, counted);
    cx.emit(record.withJson(counted));
  },

  stateVersion: 2,

  /** Deletes the key `stale`, and notes in each other entry where it was found. */
  migrate(entry) {
    if (new TextDecoder().decode(entry.key()) === "stale") entry.delete();
    else entry.setJson({ origin: `${entry.store}/${entry.version}`, total: entry.json() });
  },
});

/** Spells out its history, such as `+a+b-a`. Fails on the value `fail`. */
export const concat = aggregator({
  initial: () => ({ text: "" }),
  add({ text }, word: string) {
    if (word === "fail") throw new Error("told to fail: é");
    return { text: `${text}+${word}` };
  },
  retract: ({ text }, word) => ({ text: `${text}-${word}` }),
  merge: ({ text }, later) => ({ text: `${text}(${later.text})` }),
  finish: ({ text }) => text,
});

/** Takes two arguments. It can neither merge nor retract. */
export const dotProduct = aggregator({
  initial: () => ({ sum: 0 }),
  add: ({ sum }, [a, b]: [number, number]) => ({ sum: sum + a * b }),
  finish: ({ sum }) => sum,
});

/** Decodes its one argument, which may be an array, and encodes it again. */
export const same = scalar((value) => value);

/** Takes two arguments and the step's config. A null name gives null, and the name `fail` fails. */
export const greet = scalar(([name, times]: [string | null, number]) => {
  if (name === "fail") throw new Error("told to fail: é");
  const { greeting } = config<{ greeting: string }>();
  return name === null ? null : `${greeting} ${name}${"!".repeat(times)}`;
});
