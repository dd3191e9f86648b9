import { type Binary, EMPTY } from "./binary.js";

/** Where a processor is in its batch. Its context, stores and timers all act for this input. */
export class Cursor {
  input = 0;
  /** How many inputs of this batch may be handled. A timer that falls due lowers it. */
  limit = 0;
  /** The input's key, or empty if that is null. */
  key: Binary = EMPTY;
  /** The step's watermark at each input. */
  clocks: bigint[] = [];
}
