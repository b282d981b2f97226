// Draws lines over the last few minutes, under a legend with their latest values.

import { element } from "./dom.js";
import { patch } from "./patch.js";

/** @typedef {{ time: number, value: number | undefined }} Point A line has a gap where there is no value. */
/** @typedef {{ name: string, tone: string, points: Point[] }} Line */

export const LONGEST_SPAN_MS = 300_000;
const SPANS_MS = [60_000, 120_000, LONGEST_SPAN_MS];
/** The drawing is a square of this size, which the page stretches. */
const SIZE = 1_000;

/**
 * @param {HTMLElement} place
 * @param {Line[]} lines
 * @param {{ format: (value: number | undefined) => string, lowestTop: number, filled: boolean }} style
 */
export function drawChart(place, lines, { format, lowestTop, filled }) {
  const all = lines.flatMap((line) => line.points);
  const end = all.at(-1)?.time ?? 0;
  const span = SPANS_MS.find((span) => span >= end - (all[0]?.time ?? 0)) ?? LONGEST_SPAN_MS;
  const top = roundUp(Math.max(lowestTop, ...all.map((point) => point.value ?? 0)));
  /** @param {Point} point */
  const position = ({ time, value = 0 }) =>
    `${(SIZE * (1 - (end - time) / span)).toFixed(1)},${(SIZE * (1 - value / top)).toFixed(1)}`;

  const paths = lines.flatMap(({ tone, points }) => {
    const runs = unbrokenRuns(points);
    // The last step has no length, so that a lone point shows as a dot.
    const strokes = runs.map((run) => `M${run.map(position).join("L")}h0`);
    const areas = runs.map((run) => `M${run.map(position).join("L")}V${SIZE}H${position(run[0]).split(",")[0]}Z`);
    return [
      filled && element(`path.area.${tone}`, { d: areas.join("") }),
      element(`path.line.${tone}`, { d: strokes.join("") }),
    ];
  });
  const legend = lines.map(({ name, tone, points }) =>
    element(`div.${tone}`, {}, element("dt", {}, name), element("dd", {}, format(points.at(-1)?.value))),
  );
  const label = `${lines.map((line) => line.name).join(", ")} over time, on a scale up to ${format(top)}`;
  patch(
    place,
    element("dl.legend", {}, ...legend),
    axis("values", [top, top / 2, 0].map(format)),
    element(
      "svg",
      { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      element("path.grid", { d: `M0,0H${SIZE}M0,${SIZE / 2}H${SIZE}M0,${SIZE}H${SIZE}` }),
      ...paths,
    ),
    axis("times", [`${span / 60_000} min ago`, "now"]),
  );
}

/**
 * @param {string} kind
 * @param {string[]} labels
 */
function axis(kind, labels) {
  return element(`div.axis.${kind}`, { "aria-hidden": true }, ...labels.map((label) => element("span", {}, label)));
}

/** @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** @param {Point[]} points */
function unbrokenRuns(points) {
  /** @type {[Point, ...Point[]][]} */
  const runs = [];
  for (const [index, point] of points.entries()) {
    if (point.value === undefined) continue;
    if (points[index - 1]?.value === undefined) runs.push([point]);
    else runs.at(-1)?.push(point);
  }
  return runs;
}
