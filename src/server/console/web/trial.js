// The box that explains a descriptor, shows its counters, and on request makes a real call.

/** @import { CallAnswer, Counter, CountedLimit, Counters, Explanation, Step, Subject } from "./types.js" */
import { subjectButtons } from "./actions.js";
import { ApiError, api, subjectOf } from "./api.js";
import { byId, element } from "./dom.js";
import { count, duration, effect, location } from "./format.js";
import { patch } from "./patch.js";
import { poll, refreshAll } from "./poll.js";
import { badge, meter, sentence } from "./widgets.js";

/** @type {Record<Explanation["outcome"], [tone: string, text: string]>} */
const OUTCOMES = {
  limited: ["accent", "Limited"],
  unlimited: ["good", "Unlimited"],
  blocked: ["bad", "Blocked"],
  unknown_domain: ["warning", "Unknown domain"],
  no_rule: ["warning", "No rule"],
  no_limit: ["warning", "No limit"],
};

const form = byId("trial", HTMLFormElement);
const domain = byId("trial-domain", HTMLInputElement);
const descriptor = byId("trial-descriptor", HTMLInputElement);
const override = byId("trial-override", HTMLInputElement);

/** @type {Subject | undefined} */
let tried;

export function watchTrial() {
  const refresh = poll(2_000, update);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    readForm();
    refresh();
  });
  byId("trial-call").addEventListener("click", call);
}

/** @param {Subject} subject */
export function tryOut(subject) {
  [domain.value, descriptor.value, override.value] = [subject.domain, subject.descriptor, ""];
  form.requestSubmit();
  descriptor.focus({ preventScroll: true });
  form.scrollIntoView({ block: "center" });
}

/** @param {string[]} names */
export function suggestDomains(names) {
  patch(byId("domains"), ...[...new Set(names)].map((value) => element("option", { value })));
  if (!domain.defaultValue && document.activeElement !== domain) domain.defaultValue = names[0] ?? "";
}

function readForm() {
  patch(byId("trial-verdict"));
  tried = subjectOf({ domain: domain.value, descriptor: descriptor.value, override: override.value.trim() });
  return tried;
}

async function call() {
  if (!form.reportValidity()) return;
  const subject = readForm();
  const request = { domain: subject.domain, descriptors: [subject.descriptor], override: subject.override ?? null };
  const answer = await api("POST calls", request);
  if (subject === tried) patch(byId("trial-verdict"), element("p.outcome", {}, ...verdict(answer)));
  refreshAll();
}

/** @param {CallAnswer | ApiError} answer */
function verdict(answer) {
  if (answer instanceof ApiError) return [badge("bad", "The call failed"), " ", answer.message];
  const { admitted, statuses, message, retry_after_seconds: wait } = answer;
  const remaining = statuses[0]?.remaining ?? null;
  if (admitted)
    return [badge("good", "Admitted"), " ", remaining !== null && `${count(remaining)} left after this call.`];
  const advice = wait !== null && `Retry in ${duration(wait * 1_000)}. `;
  return [badge("bad", "Refused"), " ", advice, message && element("q", {}, message.trim())];
}

async function update() {
  const subject = tried;
  if (!subject) return;
  const [explanation, counters] = await Promise.all([api("GET explain", subject), api("GET counters", subject)]);
  if (subject !== tried) return;
  const result =
    explanation instanceof ApiError
      ? [element("p.error", {}, sentence(explanation.message, subject))]
      : describe(subject, explanation, counters);
  patch(byId("trial-result"), ...result);
}

/**
 * @param {Subject} subject
 * @param {Explanation} explanation
 * @param {Counters | ApiError} counters
 */
function describe(subject, { outcome, summary, steps, limits, exception }, counters) {
  const heading = element("p.outcome", {}, badge(...OUTCOMES[outcome]), " ", sentence(summary, subject));
  if (outcome === "unknown_domain") return [heading];
  return [
    heading,
    exception && element("p", {}, `Its exception: ${effect(exception)}. `, element("small", {}, exception.note)),
    element("ol.steps", {}, ...steps.map(stepItem)),
    element("ul.counters", {}, ...(counters instanceof ApiError ? limits : counters.counters).map(counterItem)),
    counters instanceof ApiError && element("p.error", {}, `The counters cannot be read: ${counters.message}`),
    element("div.actions", {}, ...subjectButtons(subject)),
  ];
}

/** @param {Step} step */
function stepItem(step) {
  const how = element("small", {}, ` by ${step.matched_by}, at ${location(step)}`);
  return element("li", {}, element("code", {}, step.entry), " takes the rule ", element("code", {}, step.rule), how);
}

/** @param {Counter | CountedLimit} limit */
function counterItem(limit) {
  const key = element("small", {}, "Key ", element("code", {}, limit.key));
  if (!("used" in limit)) return element("li", {}, limit.text, key);
  const wait = limit.used > 0 && `, ${limit.remaining ? "unused" : "room"} again in ${duration(limit.reset_ms)}`;
  return element("li", {}, meter(limit), element("div", {}, element("p", {}, `${count(limit.used)} used`, wait), key));
}
