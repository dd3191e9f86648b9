// Counts the words in lines of text.
//
// `split` makes each word a key, so the host sends all of a word's records to one partition, where
// `count` keeps its total.

import { processor } from "weir";

/** @import { Store } from "weir" */

const WORD = /\p{Alphabetic}+/gu;

/** Emits each run of letters, in lower case, as a key. */
export const split = processor((line, cx) => {
  const blank = line.withValue("");
  for (const word of line.text()?.match(WORD) ?? []) {
    cx.emit(blank.withKey(word.toLowerCase()));
  }
});

/** Emits the running count of each key. */
export const count = processor({
  /** `step` is what each word adds to its count. */
  config({ step = 1, ...others }) {
    const [stray] = Object.keys(others);
    if (stray !== undefined) throw new Error(`the config has an unknown field \`${stray}\``);
    if (typeof step !== "number" || !Number.isInteger(step) || step < 0) {
      throw new Error("the config's `step` must be a whole number");
    }
    return { step };
  },

  onRecord(record, cx) {
    const word = record.key();
    if (word === null) throw new Error("the record has no word as its key");
    /** @type {Store<number>} */
    const counts = cx.store("counts");
    const total = (counts.get(word) ?? 0) + cx.config.step;
    counts.put(word, total);
    cx.emit(record.withJson(total));
  },
});
