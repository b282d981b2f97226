// Asks for the admin token, and keeps it for as long as the tab is open.

import { byId } from "./dom.js";
import { refreshAll } from "./poll.js";

const STORED_AS = "weir-admin-token";
const form = byId("token", HTMLFormElement);
const input = byId("token-value", HTMLInputElement);

export function token() {
  return sessionStorage.getItem(STORED_AS) ?? "";
}

/** @param {string} refused The token that the API did not take, if one was sent. */
export function askForToken(refused) {
  if (refused !== token() || !form.hidden) return;
  sessionStorage.removeItem(STORED_AS);
  byId("token-error").hidden = !refused;
  form.hidden = false;
  if (document.activeElement === document.body) input.focus();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(STORED_AS, input.value.trim());
  form.reset();
  input.blur();
  form.hidden = true;
  refreshAll();
});
