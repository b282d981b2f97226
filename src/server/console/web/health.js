// Whether Weir answers, and the state of its store and its limits.

/** @import { Status } from "./types.js" */
import { ApiError } from "./api.js";
import { now } from "./clock.js";
import { byId, element } from "./dom.js";
import { duration, plural } from "./format.js";
import { patch } from "./patch.js";
import { badge } from "./widgets.js";

/** @type {Record<string, string>} */
const STORES = { embedded: "Embedded store", redis: "Redis", memcached: "Memcached" };

/** @param {Status | ApiError} status */
export function showHealth(status) {
  const isLost = status instanceof ApiError;
  document.body.classList.toggle("stale", isLost);
  document.title = isLost ? "Unreachable · Weir" : "Weir";
  if (isLost) {
    const advice = "The figures below are the last that it gave. This page keeps trying.";
    patch(byId("health"), badge("bad", "Unreachable"));
    patch(byId("problems"), problem("bad", "Weir is unreachable.", advice, status.status ? [status.message] : []));
    return;
  }
  const { healthy, store_up, config_faults: faults, config_warnings: warnings } = status;
  const store = STORES[status.store] ?? status.store;
  patch(byId("replica"), `${location.host} · v${status.version}`);
  patch(byId("exceptions-scope"), status.exceptions_shared ? "All replicas" : "This replica, until it restarts");
  patch(
    byId("health"),
    healthy ? badge("good", "Healthy") : badge("bad", "Not healthy"),
    badge(store_up ? "good" : "bad", status.store === "embedded" ? store : `${store} is ${store_up ? "up" : "down"}`),
    limitsBadge(status),
  );
  patch(
    byId("problems"),
    !store_up && problem("bad", `${store} is down.`, "Calls are answered as on_store_failure says.", []),
    faults.length > 0 && problem("bad", "Some limits did not load.", "Their last good version stays in force.", faults),
    warnings.length > 0 && problem("warning", "The limits loaded with warnings.", "", warnings),
  );
}

/** @param {Status} status */
function limitsBadge({ config_loaded_unix_ms: loaded, config_faults, domains }) {
  if (loaded === null) return badge("bad", "No limits loaded");
  const tone = config_faults.length > 0 ? "bad" : domains === 0 ? "warning" : "good";
  return badge(tone, `${plural(domains, "domain")}, loaded ${duration(now() - loaded)} ago`);
}

/**
 * @param {string} tone
 * @param {string} title
 * @param {string} advice
 * @param {string[]} details
 */
function problem(tone, title, advice, details) {
  return element(
    `div.banner.${tone}`,
    { "data-key": title },
    element("p", {}, element("strong", {}, title), ` ${advice}`),
    details.length > 0 && element("ul", {}, ...details.map((text) => element("li", {}, element("code", {}, text)))),
  );
}
