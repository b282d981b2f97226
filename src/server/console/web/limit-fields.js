// The fields in which an exception resizes a subject's limits, or adds one.

/** @import { Limit, NewLimit, Unit } from "./types.js" */
import { byId, element } from "./dom.js";
import { count, perWindow, SECONDS } from "./format.js";

/** @type {Omit<NewLimit, "requests_per_unit">[]} What each field stands for. */
let windows = [];

/**
 * A field that is left empty sets nothing, so that limit goes on following its rule.
 * @param {Limit[]} limits Those that the subject has now.
 * @param {NewLimit[]} excepted Those that its exception sets.
 */
export function showLimits(limits, excepted) {
  const unlisted = excepted.filter((set) => !limits.some((limit) => isFor(set, limit)));
  windows = [
    ...limits.map(({ unit, unit_multiplier, algorithm }) => {
      const rivals = limits.filter((other) => length(other) === length({ unit, unit_multiplier }));
      return { unit, unit_multiplier, ...(rivals.length > 1 && { algorithm }) };
    }),
    ...unlisted,
  ];
  const fields = [...limits, ...unlisted].map((limit, index) => {
    const value = excepted.find((set) => isFor(set, limit))?.requests_per_unit;
    const range = { min: 0, max: Number.MAX_SAFE_INTEGER };
    const input = element("input", { id: `limit-${index}`, type: "number", ...range, placeholder: "unchanged", value });
    const present = [`now ${count(limit.requests_per_unit)}`, windows[index]?.algorithm].filter(Boolean).join(", ");
    return element("label.inline", {}, input, perWindow(limit), element("small", {}, present));
  });
  byId("limit-fields").replaceChildren(...fields);
}

/** @returns {NewLimit[]} */
export function readLimits() {
  const added = {
    unit: /** @type {Unit} */ (byId("added-unit", HTMLSelectElement).value),
    unit_multiplier: byId("added-multiplier", HTMLInputElement).valueAsNumber,
  };
  const limits = [...windows, added].map((window, index) => {
    const input = byId(window === added ? "added-limit" : `limit-${index}`, HTMLInputElement);
    return { ...window, requests_per_unit: input.valueAsNumber };
  });
  return limits.filter((limit) => !Number.isNaN(limit.requests_per_unit));
}

/** @param {Pick<NewLimit, "unit" | "unit_multiplier">} window */
function length({ unit, unit_multiplier }) {
  return SECONDS[unit] * unit_multiplier;
}

/**
 * @param {NewLimit} set
 * @param {NewLimit} limit
 */
function isFor(set, limit) {
  return length(set) === length(limit) && (!set.algorithm || set.algorithm === limit.algorithm);
}
