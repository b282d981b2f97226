// Finds and builds elements. A string always becomes a text node, so no value can turn into markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | (() => void)>} Attributes */

const SVG_TAGS = new Set(["svg", "path"]);

/**
 * @template {HTMLElement} [Kind=HTMLElement]
 * @param {string} id
 * @param {new () => Kind} [kind]
 * @returns {Kind}
 */
export function byId(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof (kind ?? HTMLElement))) throw new Error(`the page lacks #${id}`);
  return /** @type {Kind} */ (found);
}

/**
 * @param {string} name A tag and its classes, such as `td.number.quiet`.
 * @param {Attributes} [attributes] A function is the click handler.
 * @param {Child[]} children
 */
export function element(name, attributes = {}, ...children) {
  const [tag = "", ...classes] = name.split(".");
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  made.classList.add(...classes);
  for (const [attribute, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.onclick = value;
    else if (value !== false && value !== undefined) made.setAttribute(attribute, String(value));
  }
  made.append(...toNodes(children));
  return made;
}

/** @param {Child[]} children */
export function toNodes(children) {
  return children.flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
}
