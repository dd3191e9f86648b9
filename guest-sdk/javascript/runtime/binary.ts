// Bytes as strings, one character for each.
//
// QuickJS interprets, so a loop over bytes is some fifty times slower than a built-in, and it has no
// built-in between UTF-8 and text. But it has them for Base64 and for URI escapes, and both lead to
// this form, which is also cheap to slice and join and, if ASCII, is its own text.

/* eslint-disable @typescript-eslint/no-deprecated -- `escape` and `unescape` have no successors here */

import { wrongType } from "./checks.js";

/** A string whose characters are all below 256, and stand for bytes. */
export type Binary = string & { readonly brand: "binary" };

export const EMPTY = "" as Binary;

const NOT_ASCII = /[\x80-\uffff]/;

export function fromBytes(bytes: Uint8Array): Binary {
  return atob(bytes.toBase64()) as Binary;
}

export function toBytes(binary: Binary): Uint8Array<ArrayBuffer> {
  return Uint8Array.fromBase64(btoa(binary));
}

/** `what` names the text in an error. */
export function fromText(text: string, what: string): Binary {
  if (!NOT_ASCII.test(text)) return text as Binary;
  if (!text.isWellFormed()) throw new TypeError(`${what} has half of a surrogate pair`);
  return unescape(encodeURIComponent(text)) as Binary;
}

export function toText(binary: Binary, what: string): string {
  if (!NOT_ASCII.test(binary)) return binary;
  try {
    return decodeURIComponent(escape(binary));
  } catch {
    throw new TypeError(`${what} is not UTF-8 text`);
  }
}

/** Checks and converts what a user passed as `Data`. */
export function fromData(data: unknown, what: string): Binary {
  if (typeof data === "string") return fromText(data, what);
  if (data instanceof Uint8Array) return fromBytes(data);
  throw wrongType(what, "a string or a Uint8Array", data);
}

/** Like {@link fromData}, for a call to the host. */
export function dataToBytes(data: unknown, what: string): Uint8Array {
  // An array with no length may be detached, which throws on the long way and traps on the short.
  return data instanceof Uint8Array && data.length > 0 ? data : toBytes(fromData(data, what));
}
