// The buttons that act on one subject.

/** @import { Subject } from "./types.js" */
import { ApiError, api, subjectOf } from "./api.js";
import { editException } from "./exception-form.js";
import { plural } from "./format.js";
import { refreshAll } from "./poll.js";
import { toast } from "./toast.js";
import { button } from "./widgets.js";

/** @param {Subject} subject */
export function subjectButtons(subject) {
  return [button("Reset", subject, () => reset(subject)), button("Exception", subject, () => editException(subject))];
}

/** @param {Subject} subject */
export function exceptionButtons(subject) {
  return [button("Edit", subject, () => editException(subject)), button("Remove", subject, () => remove(subject))];
}

/** @param {Subject} subject */
async function reset(subject) {
  const answer = await api("DELETE counters", subjectOf(subject));
  if (answer instanceof ApiError) toast("bad", "Could not reset", subject, { summary: answer.message, notices: [] });
  else toast("good", `Reset ${plural(answer.reset, "counter")} of`, subject, { ...answer, notices: [] });
  refreshAll();
}

/** @param {Subject} subject */
async function remove(subject) {
  const answer = await api("DELETE exceptions", subjectOf(subject));
  if (answer instanceof ApiError) {
    toast("bad", "Could not remove the exception of", subject, { summary: answer.message, notices: [] });
  } else {
    toast("good", "Removed the exception of", subject, answer);
  }
  refreshAll();
}
