// Emitted records, gathered so that a batch of input costs one call to the host.

import { emit } from "weir:guest/emit@1.0.0";

import { type Binary, toBytes } from "./binary.js";
import { wrongType } from "./checks.js";
import { PackedRecord } from "./record.js";

/**
 * Past either of these the records go to the host at once, so that a processor that emits without
 * end meets the host's budget for output, which names the fault, and not its limit on memory.
 */
const SEND_AT_BYTES = 1 << 20;
const SEND_AT_RECORDS = 1 << 13;

function allocate() {
  return {
    lengths: new Int32Array(3 * SEND_AT_RECORDS),
    timestamps: new BigInt64Array(SEND_AT_RECORDS),
    outputs: new Uint32Array(SEND_AT_RECORDS),
    causes: new Uint32Array(SEND_AT_RECORDS),
  };
}

export class Outbox {
  readonly #columns = allocate();
  #records: string[] = [];
  #bytes = 0;

  push(record: unknown, output: number, cause: number): void {
    if (!(record instanceof PackedRecord)) {
      throw wrongType("what is emitted", "a record, such as `record.withJson(value)`", record);
    }
    const { packedKey: key, packedValue: value, packedHeaders: headers } = record;
    const { lengths, timestamps, outputs, causes } = this.#columns;
    const packed = (key ?? "") + (value ?? "") + headers;
    const index = this.#records.push(packed) - 1;
    lengths[3 * index] = key === null ? -1 : key.length;
    lengths[3 * index + 1] = value === null ? -1 : value.length;
    lengths[3 * index + 2] = headers.length;
    timestamps[index] = record.packedTime;
    outputs[index] = output;
    causes[index] = cause;
    if ((this.#bytes += packed.length) >= SEND_AT_BYTES || index + 1 === SEND_AT_RECORDS)
      this.send();
  }

  send(): void {
    const count = this.#records.length;
    if (count === 0) return;
    const { lengths, timestamps, outputs, causes } = this.#columns;
    const batch = {
      bytes: toBytes(this.#records.join("") as Binary),
      lengths: lengths.subarray(0, 3 * count),
      timestamps: timestamps.subarray(0, count),
    };
    emit(batch, outputs.subarray(0, count), causes.subarray(0, count));
    this.clear();
  }

  clear(): void {
    this.#records = [];
    this.#bytes = 0;
  }
}
