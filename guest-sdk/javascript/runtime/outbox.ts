// Emitted records, gathered so that a batch of input costs one call to the host.

import { emit } from "weir:guest/emit@1.1.0";

import { type Binary, toBytes } from "./binary.js";
import { wrongType } from "./checks.js";
import { PackedRecord } from "./record.js";

/**
 * Past this the records go to the host at once, so that a processor that emits without end meets
 * the host's budget for output, which names the fault, and not its limit on memory.
 */
const SEND_AT_BYTES = 1 << 20;

/** Three lengths, a timestamp, an output and a cause. Even null records fill the outbox. */
const BYTES_PER_RECORD = 3 * 4 + 8 + 4 + 4;

export class Outbox {
  #contents: string[] = [];
  #lengths: number[] = [];
  #timestamps: bigint[] = [];
  #outputs: number[] = [];
  #causes: number[] = [];
  #bytes = 0;

  push(record: unknown, output: number, cause: number): void {
    if (!(record instanceof PackedRecord)) {
      throw wrongType("what is emitted", "a record, such as `record.withJson(value)`", record);
    }
    const { packedKey: key, packedValue: value, packedHeaders: headers } = record;
    const content = (key ?? "") + (value ?? "") + headers;
    this.#contents.push(content);
    this.#lengths.push(key?.length ?? -1, value?.length ?? -1, headers.length);
    this.#timestamps.push(record.packedTime);
    this.#outputs.push(output);
    this.#causes.push(cause);
    this.#bytes += content.length + BYTES_PER_RECORD;
    if (this.#bytes >= SEND_AT_BYTES) this.send();
  }

  send(): void {
    if (this.#bytes === 0) return;
    const bytes = toBytes(this.#contents.join("") as Binary);
    const batch = { bytes, lengths: this.#lengths, timestamps: this.#timestamps };
    emit(batch, this.#outputs, this.#causes);
    this.clear();
  }

  clear(): void {
    this.#contents = [];
    this.#lengths = [];
    this.#timestamps = [];
    this.#outputs = [];
    this.#causes = [];
    this.#bytes = 0;
  }
}
