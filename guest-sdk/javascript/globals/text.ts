// The Encoding Standard's classes, for UTF-8. Packages that supply them loop over bytes, which is
// too slow here: see `runtime/binary.ts`.

import { type Binary, EMPTY, fromBytes, fromText, toBytes, toText } from "../runtime/binary.js";
import { wrongType } from "../runtime/checks.js";

/** One character that is not ASCII, or as much of one as is valid, or else one stray byte. */
const SEQUENCE = new RegExp(
  [
    "[\xc2-\xdf][\x80-\xbf]",
    "(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]?",
    "(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{0,2}",
    "[\x80-\xff]",
  ].join("|"),
  "g",
);

/** A last character that lacks some of its bytes. */
const UNFINISHED = /(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})$/;

function unfinishedLength(binary: string): number {
  return UNFINISHED.exec(binary.slice(-3))?.[0].length ?? 0;
}

function encode(text: unknown): Binary {
  return fromText(String(text).toWellFormed(), "the text");
}

export class TextEncoder {
  readonly encoding = "utf-8";

  encode(text = ""): Uint8Array {
    return toBytes(encode(text));
  }

  encodeInto(text: string, destination: Uint8Array): { read: number; written: number } {
    const room = encode(text).slice(0, destination.length);
    const whole = room.slice(0, room.length - unfinishedLength(room)) as Binary;
    destination.set(toBytes(whole));
    return { read: toText(whole, "the text").length, written: whole.length };
  }
}

export class TextDecoder {
  readonly encoding = "utf-8";
  readonly fatal: boolean;
  readonly ignoreBOM: boolean;
  /** What the last call of a stream could not yet decode. */
  #held = EMPTY;
  #isAtStart = true;

  constructor(encoding = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    if (!/^utf-?8$/i.test(encoding.trim())) {
      throw new RangeError(`TextDecoder has only UTF-8, not ${encoding}`);
    }
    this.fatal = fatal;
    this.ignoreBOM = ignoreBOM;
  }

  decode(input: unknown = new Uint8Array(), { stream = false } = {}): string {
    const binary = this.#held + fromBytes(view(input));
    const end = binary.length - (stream ? unfinishedLength(binary) : 0);
    const dropsBom = this.#isAtStart && !this.ignoreBOM && binary.startsWith("\xef\xbb\xbf");
    this.#held = binary.slice(end) as Binary;
    this.#isAtStart = !stream || (this.#isAtStart && end === 0);

    const ready = binary.slice(dropsBom ? 3 : 0, end) as Binary;
    try {
      return toText(ready, "the data");
    } catch (error) {
      if (this.fatal) throw error;
      return ready.replace(SEQUENCE, characterOrReplacement);
    }
  }
}

function view(input: unknown): Uint8Array {
  if (input instanceof Uint8Array) return input;
  if (input instanceof ArrayBuffer) return new Uint8Array(input);
  if (ArrayBuffer.isView(input))
    return new Uint8Array(input.buffer, input.byteOffset, input.byteLength);
  throw wrongType("what is decoded", "bytes", input);
}

function characterOrReplacement(sequence: string): string {
  const isWhole = sequence.length > 1 && unfinishedLength(sequence) === 0;
  return isWhole ? toText(sequence as Binary, "the data") : "\ufffd";
}
