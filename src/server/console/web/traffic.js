// The charts of calls and latency. Weir keeps no history, so they begin when the page opens.

/** @import { Growth, Sample } from "./rates.js" */
/** @import { Status } from "./types.js" */
import { drawChart, LONGEST_SPAN_MS } from "./chart.js";
import { byId } from "./dom.js";
import { latency, rate } from "./format.js";
import { growth, percentile, perSecond } from "./rates.js";

/** An action refreshes the page at once, and a rate over so short a time is mostly noise. */
const SHORTEST_STEP_MS = 700;

/** @type {{ time: number, calls: Growth | undefined, buckets: Growth | undefined }[]} */
let history = [];
/** @type {{ calls: Sample, buckets: Sample } | undefined} */
let last;
/** @type {number[]} */
let bounds = [];

/** @param {Status | undefined} status Without one, the lines get a gap. */
export function showTraffic(status) {
  record(status);
  const calls = [
    line("Admitted", "good", ({ calls }) => perSecond(calls, 0)),
    line("Refused", "bad", ({ calls }) => perSecond(calls, 1)),
    line("Failed", "warning", ({ calls }) => perSecond(calls, 2)),
  ].filter(({ name, points }) => name !== "Failed" || points.some((point) => point.value));
  const percentiles = [
    line("p50", "accent", ({ buckets }) => buckets && percentile(0.5, bounds, buckets.counts)),
    line("p99", "second", ({ buckets }) => buckets && percentile(0.99, bounds, buckets.counts)),
  ];
  drawChart(byId("calls-chart"), calls, { format: rate, lowestTop: 2, filled: true });
  drawChart(byId("latency-chart"), percentiles, { format: latency, lowestTop: 1e-4, filled: false });
}

/** @param {Status | undefined} status */
function record(status) {
  const [time, before] = [performance.now(), last];
  if (status && before && Math.abs(status.now_unix_ms - before.calls.time) < SHORTEST_STEP_MS) return;
  last = status && sample(status);
  bounds = status?.latency.map(([bound]) => bound) ?? bounds;
  history = history.filter((moment) => time - moment.time < LONGEST_SPAN_MS);
  history.push({
    time,
    calls: last && growth(before?.calls, last.calls),
    buckets: last && growth(before?.buckets, last.buckets),
  });
}

/** @param {Status} status */
function sample({ now_unix_ms: time, calls, latency }) {
  return {
    calls: { time, totals: [calls.admitted, calls.refused, calls.invalid + calls.no_config + calls.store_error] },
    buckets: { time, totals: latency.map(([, count]) => count) },
  };
}

/**
 * @param {string} name
 * @param {string} tone
 * @param {(moment: (typeof history)[number]) => number | undefined} read
 */
function line(name, tone, read) {
  return { name, tone, points: history.map((moment) => ({ time: moment.time, value: read(moment) })) };
}
