// Randomness from the host. The engine's own seed is fixed by the build, so every instance would
// draw the same numbers.

import { getRandomBytes } from "wasi:random/random@0.2.0";

import { wrongType } from "../runtime/checks.js";
import { hasStarted, requireStarted } from "../runtime/start.js";

const POOL_BYTES = 4096n;

const randomInBuild = Math.random;
let pool = new Uint32Array();
let used = 0;

export function random(): number {
  if (used === pool.length) {
    if (!hasStarted()) return randomInBuild();
    pool = new Uint32Array(getRandomBytes(POOL_BYTES).buffer);
    used = 0;
  }
  // A double has 53 bits: 21 from one word and 32 from the next.
  return ((pool[used++]! >>> 11) * 2 ** 32 + pool[used++]!) / 2 ** 53;
}

function secureBytes(length: number): Uint8Array {
  // A secret drawn in the build would be in the component for anyone to read.
  requireStarted("crypto");
  return getRandomBytes(BigInt(length));
}

export const crypto: Crypto = {
  getRandomValues(array) {
    if (!ArrayBuffer.isView(array)) throw wrongType("what is filled", "a typed array", array);
    new Uint8Array(array.buffer, array.byteOffset).set(secureBytes(array.byteLength));
    return array;
  },

  randomUUID() {
    const bytes = secureBytes(16);
    // The version and the variant.
    bytes[6] = 0x40 | (bytes[6]! & 0x0f);
    bytes[8] = 0x80 | (bytes[8]! & 0x3f);
    return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  },
};
