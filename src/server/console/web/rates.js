// Turns running totals into rates and latency percentiles.

/** @typedef {{ time: number, totals: number[] }} Sample */
/** @typedef {{ seconds: number, counts: number[] }} Growth */

/**
 * @param {Sample | undefined} before
 * @param {Sample} after
 * @returns {Growth | undefined} Nothing if a total fell, as it does when Weir restarts.
 */
export function growth(before, after) {
  if (!before || after.time <= before.time) return undefined;
  const counts = after.totals.map((total, index) => total - (before.totals[index] ?? 0));
  return counts.some((count) => count < 0) ? undefined : { seconds: (after.time - before.time) / 1_000, counts };
}

/**
 * @param {Growth | undefined} grown
 * @param {number} index
 */
export function perSecond(grown, index) {
  return grown && (grown.counts[index] ?? 0) / grown.seconds;
}

/**
 * Takes the calls in a bucket to be evenly spread over it.
 * @param {number} share
 * @param {number[]} bounds
 * @param {number[]} counts For each bound, the calls that took no longer.
 */
export function percentile(share, bounds, counts) {
  const rank = share * (counts.at(-1) ?? 0);
  if (rank === 0) return undefined;
  const index = counts.findIndex((count) => count >= rank);
  const [lower, upper] = [bounds[index - 1] ?? 0, bounds[index] ?? 0];
  const [below, through] = [counts[index - 1] ?? 0, counts[index] ?? 0];
  return lower + ((upper - lower) * (rank - below)) / (through - below);
}
