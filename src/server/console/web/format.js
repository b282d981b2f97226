// Numbers, times and limits in words.

/** @import { Exception, NewLimit, Unit } from "./types.js" */

const DAY = 86_400;
/** @type {Record<Unit, number>} */
export const SECONDS = {
  second: 1,
  minute: 60,
  hour: 3_600,
  day: DAY,
  week: 7 * DAY,
  month: 30 * DAY,
  year: 365 * DAY,
};

const exact = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export function count(value) {
  return exact.format(value);
}

/** @param {number} value */
export function roughly(value) {
  return compact.format(value);
}

/** @param {number | undefined} perSecond */
export function rate(perSecond) {
  return perSecond === undefined ? "–" : `${roughly(Number(perSecond.toFixed(1)))}/s`;
}

/** @param {number | undefined} seconds */
export function latency(seconds) {
  if (seconds === undefined) return "–";
  if (seconds === 0) return "0";
  if (seconds < 1e-3) return `${roughly(seconds * 1e6)} µs`;
  return seconds < 1 ? `${roughly(seconds * 1e3)} ms` : `${roughly(seconds)} s`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(0, Math.ceil(ms / 1_000));
  if (seconds < 90) return `${seconds} s`;
  if (seconds < 90 * SECONDS.minute) return `${Math.round(seconds / SECONDS.minute)} min`;
  return seconds < 2 * DAY ? `${Math.round(seconds / SECONDS.hour)} h` : plural(Math.round(seconds / DAY), "day");
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {NewLimit} limit */
export function perWindow({ unit, unit_multiplier }) {
  return `per ${unit_multiplier === 1 ? unit : plural(unit_multiplier, unit)}`;
}

/** @param {Exception} exception */
export function effect({ action, limits = [] }) {
  if (action !== "limit") return action === "block" ? "Blocked" : "Exempt";
  return limits.map((limit) => `${count(limit.requests_per_unit)} ${perWindow(limit)}`).join(" and ");
}

/** @param {{ source: string, line: number | null }} place */
export function location({ source, line }) {
  return line === null ? source : `${source}:${line}`;
}
