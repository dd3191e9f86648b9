// Byte strings, in the packed form that `wit/` describes.

import { type Binary, fromBytes, toBytes } from "./binary.js";

export interface Strings {
  bytes: Uint8Array;
  lengths: number[];
}

export function unpack({ bytes, lengths }: Strings): Binary[] {
  const all = fromBytes(bytes);
  let end = 0;
  return lengths.map((length) => all.slice(end, (end += length)) as Binary);
}

export function pack(strings: Binary[]): Strings {
  const lengths = strings.map((string) => string.length);
  return { bytes: toBytes(strings.join("") as Binary), lengths };
}
