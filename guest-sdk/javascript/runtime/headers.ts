// A record's headers, in the packed form that `wit/` describes.

import type { Binary } from "./binary.js";

export type Header = [name: Binary, value: Binary | null];

export function unpackHeaders(packed: Binary): Header[] {
  let at = 0;
  const byte = () => packed.charCodeAt(at++);
  const part = () => {
    const length = byte() | (byte() << 8) | (byte() << 16) | (byte() << 24);
    return length < 0 ? null : (packed.slice(at, (at += length)) as Binary);
  };

  const headers: Header[] = [];
  while (at < packed.length) headers.push([part()!, part()]);
  return headers;
}

export function packHeader([name, value]: Header): Binary {
  return (packPart(name) + packPart(value)) as Binary;
}

function packPart(part: Binary | null): string {
  const length = part?.length ?? -1;
  const prefix = String.fromCharCode(
    length & 255,
    (length >> 8) & 255,
    (length >> 16) & 255,
    length >>> 24,
  );
  return prefix + (part ?? "");
}
