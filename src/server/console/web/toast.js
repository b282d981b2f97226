// Says how an action went. Only plain success goes away by itself.

/** @import { Changed, Subject } from "./types.js" */
import { byId, element } from "./dom.js";
import { patch } from "./patch.js";
import { sentence } from "./widgets.js";

const SHOWN_MS = 8_000;
const place = byId("toast");
let timer = 0;

/**
 * @param {"good" | "bad"} tone
 * @param {string} title
 * @param {Subject} subject
 * @param {Changed} answer
 */
export function toast(tone, title, subject, { summary, notices }) {
  const dismiss = () => patch(place);
  clearTimeout(timer);
  if (tone === "good" && notices.length === 0) timer = setTimeout(dismiss, SHOWN_MS);
  const text = element(
    "div",
    {},
    element("p", {}, element("strong", {}, `${title} `), element("code", {}, subject.descriptor)),
    ...[summary, ...notices].map((line) => element("p", {}, sentence(line, subject))),
  );
  const close = element("button", { type: "button", click: dismiss }, "Dismiss");
  patch(place, element(`div.banner.${tone}`, {}, text, close));
}
