// Descriptors that no limit applied to, and why.

/** @import { Unmatched } from "./types.js" */
import { now } from "./clock.js";
import { byId, element } from "./dom.js";
import { count, duration } from "./format.js";
import { patch } from "./patch.js";
import { tryOut } from "./trial.js";
import { button, sentence, subjectName, table } from "./widgets.js";

/** @param {Unmatched[]} unmatched */
export function showUnmatched(unmatched) {
  // They come with the latest first, an order that changes with every call.
  const rows = unmatched.toSorted((a, b) => b.count - a.count).map(row);
  const headings = ["Descriptor and cause", "Seen.number", "Actions.unseen"];
  patch(byId("unmatched"), table(headings, rows, "Every recent descriptor matched a rule."));
}

/** @param {Unmatched} sighting */
function row(sighting) {
  // A row stands for all descriptors with the same keys, so its values come and go.
  const keys = sighting.descriptor.replace(/((?:\\.|[^\\=])*)=(?:\\.|[^\\,])*/gs, "$1");
  const lastSeen = `${duration(now() - sighting.last_seen_unix_ms)} ago`;
  return element(
    "tr",
    { "data-key": `${sighting.domain}\n${keys}` },
    element("td.main", {}, subjectName(sighting), element("p.cause", {}, sentence(sighting.reason, sighting))),
    element("td.number", {}, count(sighting.count), element("small", {}, lastSeen)),
    element("td.actions", {}, !sighting.truncated && button("Explain", sighting, () => tryOut(sighting))),
  );
}
