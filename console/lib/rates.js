// Turns totals that only grow into rates.

/** A rate is the mean over about so many milliseconds. */
const SPAN = 6000;

/**
 * Makes a function that is given the totals at each poll, and gives each one's growth a second.
 * There is no rate the first time, nor when `basis`, which says whose totals they are, has changed.
 * A total that falls, as when a node restarts, has a rate of 0.
 */
export function rateMeter() {
  /** @type {{ now: number, totals: Record<string, number> }[]} */
  let samples = [];
  let known = "";
  /**
   * @param {number} now
   * @param {Record<string, number>} totals
   */
  return (now, totals, basis = "") => {
    if (basis !== known) [samples, known] = [[], basis];
    while (samples[1] && now - samples[1].now >= SPAN) samples.shift();
    const [first] = samples;
    samples.push({ now, totals });
    return (/** @type {string} */ name) => {
      if (!first || now <= first.now) return undefined;
      return Math.max(0, (((totals[name] ?? 0) - (first.totals[name] ?? 0)) * 1000) / (now - first.now));
    };
  };
}
