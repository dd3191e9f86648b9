import { type Binary, fromText, toText } from "./binary.js";
import { typeName } from "./checks.js";

/** All that is left of the values that `JSON.stringify` loses in silence. */
const SIGN_OF_LOSS = /null|\{\}/;

/** `what` names the value in an error. */
export function encodeJson(value: unknown, what: string): Binary {
  // Counts are the commonest values, and `JSON.stringify` costs much to set up.
  if (Number.isFinite(value)) return String(value) as Binary;

  const json = JSON.stringify(value) as string | undefined;
  if (json === undefined) throw new TypeError(`${what} is ${typeName(value)}, which has no JSON`);
  if (SIGN_OF_LOSS.test(json)) refuseLoss(value, what);
  return fromText(json, what);
}

function refuseLoss(value: unknown, what: string): void {
  JSON.stringify(value, (_, part: unknown) => {
    if (typeof part === "number" && !Number.isFinite(part)) {
      throw new RangeError(`${what} holds ${part}, which has no JSON`);
    }
    if (
      part instanceof Map ||
      part instanceof Set ||
      part instanceof Promise ||
      part instanceof Iterator
    ) {
      throw new TypeError(`${what} holds ${typeName(part)}, which has no JSON`);
    }
    return part;
  });
}

export function decodeJson(json: Binary, what: string): unknown {
  const text = toText(json, what);
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new SyntaxError(`${what} is not JSON: ${(cause as Error).message}`, { cause });
  }
}
