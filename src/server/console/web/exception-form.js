// The dialog that sets one subject's exception.

/** @import { Action, Exception, Subject, Unit } from "./types.js" */
import { ApiError, api } from "./api.js";
import { now } from "./clock.js";
import { byId } from "./dom.js";
import { SECONDS } from "./format.js";
import { readLimits, showLimits } from "./limit-fields.js";
import { patch } from "./patch.js";
import { refreshAll } from "./poll.js";
import { toast } from "./toast.js";
import { sentence, subjectName } from "./widgets.js";

const dialog = byId("exception-dialog", HTMLDialogElement);
const form = byId("exception-form", HTMLFormElement);
const limitFields = byId("exception-limits", HTMLFieldSetElement);
const expiryCount = byId("expiry-count", HTMLInputElement);
const expiryUnit = byId("expiry-unit", HTMLSelectElement);
const keptExpiry = byId("expiry-kept", HTMLOptionElement);
const note = byId("exception-note", HTMLInputElement);

/** @type {{ subject: Subject, existing: Exception | null } | undefined} */
let editing;

/** @param {Subject} target */
export async function editException({ domain, descriptor }) {
  const subject = { domain, descriptor };
  // Only the counters tell of the limits that a blocked or exempt subject would otherwise have.
  const [explanation, counters] = await Promise.all([api("GET explain", subject), api("GET counters", subject)]);
  if (explanation instanceof ApiError) {
    return toast("bad", "Could not look up", subject, { summary: explanation.message, notices: [] });
  }
  if (dialog.open) return;
  const existing = explanation.exception;
  editing = { subject, existing };
  form.reset();
  patch(byId("exception-subject"), subjectName(subject), sentence(explanation.summary, subject));
  patch(byId("exception-error"));
  showLimits(counters instanceof ApiError ? explanation.limits : counters.counters, existing?.limits ?? []);
  const choice = byId(`action-${existing?.action ?? "limit"}`, HTMLInputElement);
  choice.checked = true;
  keptExpiry.hidden = keptExpiry.disabled = !existing?.expires_at;
  if (existing) expiryUnit.value = existing.expires_at ? "kept" : "never";
  note.value = existing?.note ?? "";
  showFieldsInUse();
  dialog.showModal();
  choice.focus();
}

function action() {
  return /** @type {Action} */ (new FormData(form).get("action"));
}

function showFieldsInUse() {
  limitFields.hidden = limitFields.disabled = action() !== "limit";
  expiryCount.hidden = expiryCount.disabled = !(expiryUnit.value in SECONDS);
}

/** @param {Exception | null} existing */
function readExpiry(existing) {
  if (expiryUnit.value === "never") return undefined;
  if (expiryUnit.value === "kept") return existing?.expires_at;
  const seconds = expiryCount.valueAsNumber * SECONDS[/** @type {Unit} */ (expiryUnit.value)];
  return new Date(now() + seconds * 1_000).toISOString();
}

async function save() {
  if (!editing) return;
  const { subject, existing } = editing;
  const limits = action() === "limit" ? readLimits() : [];
  if (action() === "limit" && limits.length === 0) return patch(byId("exception-error"), "Fill in at least one limit.");
  const expires_at = readExpiry(existing);
  const exception = { ...subject, action: action(), limits, note: note.value, ...(expires_at && { expires_at }) };
  const answer = await api("PUT exceptions", exception);
  if (answer instanceof ApiError) return patch(byId("exception-error"), sentence(answer.message, subject));
  dialog.close();
  toast("good", "Set an exception for", subject, answer);
  refreshAll();
}

form.addEventListener("change", showFieldsInUse);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  save();
});
byId("exception-cancel").addEventListener("click", () => dialog.close());
