// Small pieces that several panels show.

/** @import { ApiError } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Counter, Subject } from "./types.js" */
import { element } from "./dom.js";
import { count, duration, perWindow, roughly } from "./format.js";
import { patch } from "./patch.js";

/** The share of a limit from which its meter shows as nearly full. */
const NEARLY_FULL = 0.8;

/**
 * @param {string} tone
 * @param {string} text
 */
export function badge(tone, text) {
  return element(`span.badge.${tone}`, {}, text);
}

/**
 * @param {string} label
 * @param {Subject} subject Named for those who cannot see which row the button is in.
 * @param {() => void} click
 */
export function button(label, subject, click) {
  return element("button", { type: "button", "aria-label": `${label} ${subject.descriptor}`, click }, label);
}

/** @param {Subject & { truncated?: boolean }} subject */
export function subjectName({ domain, descriptor, truncated }) {
  return element(
    "div.subject",
    {},
    element("code", {}, descriptor),
    " ",
    element("small", {}, truncated ? `${domain} · cut short` : domain),
  );
}

/**
 * One of Weir's sentences about a subject, with what it quotes in backticks as code.
 * @param {string} text
 * @param {Subject} subject
 */
export function sentence(text, { domain, descriptor }) {
  const parts = text.split("`");
  if (parts.length % 2 === 0 || `${domain}${descriptor}`.includes("`")) return element("span", {}, text);
  return element("span", {}, ...parts.map((part, index) => (index % 2 ? element("code", {}, part) : part)));
}

/** @param {Counter} counter */
export function meter(counter) {
  const { used, capacity, remaining, reset_ms } = counter;
  const share = remaining === 0 ? 1 : used / capacity;
  const tone = remaining === 0 ? "bad" : share >= NEARLY_FULL ? "warning" : "accent";
  const wait = `${remaining === 0 ? "Room" : "Unused"} again in ${duration(reset_ms)}.`;
  const title = `${count(used)} used and ${count(remaining)} left of ${counter.text}. ${used > 0 ? wait : ""}`;
  const size = `${roughly(counter.requests_per_unit)} ${perWindow(counter)}`;
  return element(
    `div.meter.${tone}`,
    { title },
    element("progress", { value: share, "aria-label": title }),
    element("small", {}, element("b", {}, `${roughly(remaining)} left`), ` · ${size}`),
  );
}

/**
 * @param {string[]} headings Each may end in a class, as in `Calls.number`.
 * @param {Child[]} rows
 * @param {string} ifEmpty
 */
export function table(headings, rows, ifEmpty) {
  if (rows.length === 0) return element("p.empty", {}, ifEmpty);
  const cells = headings.map((heading) => {
    const [text, ...classes] = heading.split(".");
    return element(["th", ...classes].join("."), { scope: "col" }, element("span", {}, text));
  });
  return element("table", {}, element("thead", {}, element("tr", {}, ...cells)), element("tbody", {}, ...rows));
}

/**
 * While Weir is unreachable the last figures stay, since the banner says so.
 * @param {HTMLElement} place
 * @param {ApiError} error
 */
export function showFailure(place, error) {
  if (error.status !== 0 || !place.hasChildNodes()) patch(place, element("p.empty", {}, error.message));
}
