// An open aggregator: does the host's list of operations.
//
// An accumulator is decoded when an operation first needs it, and encoded at the end if one changed
// it, so neither cost grows with the number of values.

import { type Binary, EMPTY } from "./binary.js";
import { finished } from "./checks.js";
import type { Handlers } from "./definitions.js";
import { decodeJson, encodeJson } from "./json.js";
import { pack, type Strings, unpack } from "./strings.js";

export interface Work {
  accumulators: Strings;
  values: Strings;
  operations: ("add" | "retract" | "merge" | "finish")[];
  targets: number[];
  operands: number[];
}

export interface Folded {
  accumulators: Strings;
  results: Strings;
}

/** One accumulator, for the length of a call. */
interface Slot {
  /** Empty if it has had no value, which no JSON is. */
  stored: Binary;
  /** Undefined until it is needed. */
  state: unknown;
  isChanged: boolean;
}

export function fold(handlers: Handlers["aggregator"], work: Work): Folded {
  const values = unpack(work.values);
  const slots = unpack(work.accumulators).map(newSlot);
  const results: Binary[] = [];

  const read = (slot: Slot) => {
    if (slot.state === undefined) {
      slot.state = slot.stored
        ? decodeJson(slot.stored, "the stored accumulator")
        : returnedBy("initial", handlers.initial());
    }
    return slot.state;
  };
  const take = (index: number) => {
    const state = read(slots[index]!);
    slots[index] = newSlot(EMPTY);
    return state;
  };

  work.operations.forEach((operation, index) => {
    const slot = slots[work.targets[index]!]!;
    if (operation === "finish") {
      results.push(encodeJson(finished(handlers.finish(read(slot))), "the result"));
      return;
    }
    if (!handlers[operation]) throw new TypeError(`the aggregator has no \`${operation}\``);
    const operand = work.operands[index]!;
    const value =
      operation === "merge" ? take(operand) : decodeJson(values[operand]!, "the argument");
    slot.state = returnedBy(operation, handlers[operation](read(slot), value));
    slot.isChanged = true;
  });

  const stored = slots.map((slot) =>
    slot.isChanged ? encodeJson(slot.state, "the aggregator's state") : slot.stored,
  );
  return { accumulators: pack(stored), results: pack(results) };
}

function newSlot(stored: Binary): Slot {
  return { stored, state: undefined, isChanged: false };
}

function returnedBy(handler: string, state: unknown): unknown {
  if (state === undefined)
    throw new TypeError(`the aggregator's \`${handler}\` must return the state`);
  return finished(state);
}
