// Reads the server's JSON without losing a digit.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}:,]|[^\s"[\]{}:,]+/g;

/** How deep in an answer a row is. */
const ROW_DEPTH = 3;

/**
 * As `JSON.parse`, but a row's value is left as JSON text, and an integer that a
 * number cannot hold becomes a string of its digits.
 * @param {string} text
 * @returns {unknown}
 */
export function parse(text) {
  /** @type {string[]} */
  const tokens = [];
  let depth = 0;
  let start = -1;
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if (start >= 0 && depth === ROW_DEPTH && (token === "," || token === "}")) {
      tokens.push(JSON.stringify(text.slice(start, index).trim()));
      start = -1;
    }
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (start >= 0) continue;
    if (token === ":" && depth === ROW_DEPTH && tokens.at(-1) === '"value"') start = index + 1;
    tokens.push(/^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${token}"` : token);
  }
  return JSON.parse(tokens.join(""));
}
