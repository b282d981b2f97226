// The rule tree, with each rule's rates on this replica.

/** @import { Sample } from "./rates.js" */
/** @import { Rule } from "./types.js" */
import { ApiError, api } from "./api.js";
import { byId, element } from "./dom.js";
import { location, plural, rate } from "./format.js";
import { Pager } from "./pager.js";
import { patch } from "./patch.js";
import { poll } from "./poll.js";
import { growth, perSecond } from "./rates.js";
import { suggestDomains } from "./trial.js";
import { badge, showFailure, table } from "./widgets.js";

/** A rate is the mean over this many polls. */
const POLLS_AVERAGED = 5;
const HEADINGS = ["Rule", "Limits", "Seen.number", "Over limit.number", "Source"];

/** @type {Map<string, Sample[]>} For the rules on the page. */
let samples = new Map();

export function watchRules() {
  const pager = new Pager(
    "rules",
    50,
    poll(2_000, () => update(pager)),
  );
}

/** @param {Pager} pager */
async function update(pager) {
  const query = pager.query();
  const page = await api("GET rules", query);
  if (page instanceof ApiError) return showFailure(byId("rules"), page);
  samples = new Map(page.rules.map((rule) => [identify(rule), withLatestSample(rule)]));
  const rows = page.rules.flatMap((rule, index) => {
    const above = page.rules[index - 1];
    return above?.domain === rule.domain ? [row(rule, above.path)] : [domainRow(rule.domain), row(rule, [])];
  });
  patch(byId("rules"), table(HEADINGS, rows, query.search ? "No rule holds that text." : "There are no rules."));
  pager.show(query, page.total);
  suggestDomains(page.rules.map((rule) => rule.domain));
}

/** @param {Rule} rule */
function identify({ domain, path }) {
  return JSON.stringify([domain, ...path]);
}

/** @param {Rule} rule */
function withLatestSample(rule) {
  const { over_limit = 0, shadow_over_limit = 0 } = rule.decisions;
  const seen = Object.values(rule.decisions).reduce((sum, count) => sum + count, 0);
  const earlier = samples.get(identify(rule))?.slice(-POLLS_AVERAGED) ?? [];
  return [...earlier, { time: performance.now(), totals: [seen, over_limit + shadow_over_limit] }];
}

/** @param {string} domain */
function domainRow(domain) {
  return element("tr.domain", { "data-key": domain }, element("th", { colspan: HEADINGS.length }, domain));
}

/**
 * @param {Rule} rule
 * @param {string[]} pathAbove What it shares with the row above is shown as indentation, and the rest in full.
 */
function row(rule, pathAbove) {
  const depth = rule.path.findIndex((label, level) => label !== pathAbove[level]);
  const indents = rule.path.slice(0, depth).map((label) => element("span.indent", { title: label }));
  const ranges = rule.ranges > 1 && element("small", {}, `and ${plural(rule.ranges - 1, "more range")}`);
  const history = samples.get(identify(rule)) ?? [];
  const latest = history.at(-1);
  const grown = latest && growth(history[0], latest);
  const [seen, over] = [perSecond(grown, 0), perSecond(grown, 1)];
  const decides = rule.unlimited || rule.limits.length > 0;
  const overTone = over ? (rule.shadow_mode ? "warning" : "bad") : "quiet";
  return element(
    "tr",
    { "data-key": identify(rule) },
    element(
      "td.main",
      {},
      element("div.branch", {}, ...indents, element("code", {}, rule.path.slice(depth).join(" › ")), ranges),
    ),
    element(
      "td.limits",
      {},
      rule.unlimited ? "unlimited" : rule.limits.map((limit) => limit.text).join(" · "),
      rule.shadow_mode && badge("warning", "shadow"),
      rule.quota_mode && badge("accent", "quota"),
    ),
    element(seen ? "td.number" : "td.number.quiet", { "data-label": "seen" }, decides && rate(seen)),
    element(`td.number.toned.${overTone}`, { "data-label": "over" }, decides && rate(over)),
    element("td.source", {}, element("small", {}, location(rule))),
  );
}
