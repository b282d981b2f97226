// The most refused and the busiest subjects, with their counters.

/** @import { Child } from "./dom.js" */
/** @import { Counters, Explanation, Sighting } from "./types.js" */
import { subjectButtons } from "./actions.js";
import { ApiError, api, identify, subjectOf } from "./api.js";
import { byId, element } from "./dom.js";
import { count } from "./format.js";
import { isInUse, patch } from "./patch.js";
import { poll } from "./poll.js";
import { showUnmatched } from "./unmatched.js";
import { badge, meter, sentence, showFailure, subjectName, table } from "./widgets.js";

/** @typedef {{ name: "refused" | "busiest", heading: string, ifEmpty: string, shown: Sighting[] }} List */
/** @typedef {{ explanation: Explanation | ApiError, counters: Counters | ApiError }} Standing */

/** @type {List[]} */
const lists = [
  { name: "refused", heading: "Refused", ifEmpty: "Nobody has been refused lately.", shown: [] },
  { name: "busiest", heading: "Seen", ifEmpty: "No call has matched a rule lately.", shown: [] },
];
const length = byId("list-length", HTMLSelectElement);

export function watchSubjects() {
  length.addEventListener("change", poll(2_000, update));
}

async function update() {
  const top = await api("GET subjects", { limit: Number(length.value) });
  if (top instanceof ApiError) {
    for (const name of ["refused", "busiest", "unmatched"]) showFailure(byId(name), top);
    return;
  }
  showUnmatched(top.unmatched);
  const standings = await readStandings(lists.flatMap((list) => [...list.shown, ...top[list.name]]));
  for (const list of lists) {
    list.shown = steady(list, top[list.name]);
    const rows = list.shown.map((sighting) => row(sighting, standings.get(identify(sighting)), list.heading));
    const headings = ["Subject and counters", `${list.heading}.number`, "Actions.unseen"];
    patch(byId(list.name), table(headings, rows, list.ifEmpty));
  }
}

/** @param {Sighting[]} sightings */
async function readStandings(sightings) {
  /** @type {Map<string, Standing>} */
  const standings = new Map();
  const waiting = byIdentity(sightings.filter((sighting) => !sighting.truncated)).entries();
  const read = async () => {
    for (const [identity, sighting] of waiting) {
      const subject = subjectOf(sighting);
      const [explanation, counters] = await Promise.all([api("GET explain", subject), api("GET counters", subject)]);
      standings.set(identity, { explanation, counters });
    }
  };
  // A browser opens six connections to a host, and the other panels need some.
  await Promise.all([read(), read()]);
  return standings;
}

/** @param {Sighting[]} sightings Of two for one subject, the first gives the place and the second the figures. */
function byIdentity(sightings) {
  return new Map(sightings.map((sighting) => [identify(sighting), sighting]));
}

/**
 * Keeps a row that is in use. With the pointer at a button it keeps the order, so that a click cannot hit somebody else.
 * @param {List} list
 * @param {Sighting[]} latest
 */
function steady({ name, shown }, latest) {
  const isAiming = byId(name).querySelector(".actions:hover") && matchMedia("(hover: hover)").matches;
  // When the dialog closes, the focus returns to the row that opened it.
  if (isAiming || document.querySelector("dialog[open]")) {
    return [...byIdentity([...shown, ...latest]).values()].slice(0, Math.max(shown.length, latest.length));
  }
  const rows = [...byId(name).querySelectorAll("tr[data-key]")];
  const inUse = new Set(rows.filter(isInUse).map((row) => row.getAttribute("data-key")));
  const kept = shown.filter((sighting) => inUse.has(identify(sighting)));
  return [...byIdentity([...latest, ...kept, ...latest]).values()];
}

/**
 * @param {Sighting} sighting
 * @param {Standing | undefined} standing
 * @param {string} counted What the count is of.
 */
function row(sighting, standing, counted) {
  const details = standing && element("div.meters", {}, ...describe(sighting, standing));
  return element(
    "tr",
    { "data-key": identify(sighting) },
    element("td.main", {}, subjectName(sighting), details),
    element("td.number", { "data-label": counted.toLowerCase() }, count(sighting.count)),
    element("td.actions", {}, ...(sighting.truncated ? [] : subjectButtons(sighting))),
  );
}

/**
 * @param {Sighting} sighting
 * @param {Standing} standing
 * @returns {Child[]}
 */
function describe(sighting, { explanation, counters }) {
  const action = explanation instanceof ApiError ? undefined : explanation.exception?.action;
  if (action === "block") return [badge("bad", "Blocked by an exception")];
  if (action === "exempt") return [badge("good", "Exempt by an exception")];
  if (counters instanceof ApiError) return [element("small", {}, sentence(counters.message, sighting))];
  if (counters.counters.length === 0) return [element("small", {}, sentence(counters.summary, sighting))];
  return [...counters.counters.map(meter), action && badge("accent", "Exception")];
}
