// The exceptions in force.

/** @import { Exception } from "./types.js" */
import { exceptionButtons } from "./actions.js";
import { ApiError, api, identify } from "./api.js";
import { now } from "./clock.js";
import { byId, element } from "./dom.js";
import { duration, effect } from "./format.js";
import { Pager } from "./pager.js";
import { patch } from "./patch.js";
import { poll } from "./poll.js";
import { badge, showFailure, subjectName, table } from "./widgets.js";

const TONES = { limit: "accent", block: "bad", exempt: "good" };

export function watchExceptions() {
  const pager = new Pager(
    "exceptions",
    10,
    poll(2_000, () => update(pager)),
  );
}

/** @param {Pager} pager */
async function update(pager) {
  const query = pager.query();
  const page = await api("GET exceptions", query);
  if (page instanceof ApiError) return showFailure(byId("exceptions"), page);
  const ifEmpty = query.search
    ? "No exception holds that text."
    : "None. Set one on a top subject, or try a descriptor.";
  patch(byId("exceptions"), table(["Subject", "Effect", "Actions.unseen"], page.exceptions.map(row), ifEmpty));
  pager.show(query, page.total);
}

/** @param {Exception} exception */
function row(exception) {
  const { action, expires_at, note } = exception;
  const expiry = expires_at ? `expires in ${duration(Date.parse(expires_at) - now())}` : "until removed";
  return element(
    "tr",
    { "data-key": identify(exception) },
    element("td.main", {}, subjectName(exception), note && element("p.cause", {}, note)),
    element("td.effect", {}, badge(TONES[action], effect(exception)), element("small", { title: expires_at }, expiry)),
    element("td.actions", {}, ...exceptionButtons(exception)),
  );
}
