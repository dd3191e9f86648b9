// Checks of what users pass, since JavaScript has no compiler to make them.

export function wrongType(what: string, expected: string, value: unknown): TypeError {
  return new TypeError(`${what} must be ${expected}, not ${typeName(value)}`);
}

export function typeName(value: unknown): string {
  if (value === null || value === undefined) return String(value);
  if (typeof value !== "object") return `a ${typeof value}`;
  const name = Object.prototype.toString.call(value).slice("[object ".length, -1);
  return `${/^[AEIO]/.test(name) ? "an" : "a"} ${name}`;
}

/** For the host's `s64` and `u64`, none of which may be negative. */
export function wholeNumber(what: string, value: unknown): bigint {
  if (typeof value !== "number") throw wrongType(what, "a number", value);
  if (!Number.isSafeInteger(value) || value < 0) {
    throw new RangeError(`${what} must be a whole number from 0 to 2^53 - 1, not ${value}`);
  }
  return BigInt(value);
}

/** Passes on what a handler returned, unless it has yet to do its work. */
export function finished<T>(result: T): T {
  if (typeof result !== "object" || result === null) return result;
  if (typeof (result as { then?: unknown }).then === "function") {
    throw new TypeError("a handler returned a promise, but handlers cannot be async");
  }
  if (typeof (result as { next?: unknown }).next === "function") {
    throw new TypeError("a handler returned an iterator, but handlers cannot be generators");
  }
  return result;
}
