// Updates part of the page in place, so that keyboard focus and selected text survive each poll.

/** @import { Child } from "./dom.js" */
import { toNodes } from "./dom.js";

/**
 * Makes the children of `parent` like these. Those with a `data-key` are matched by it, and the others in order.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = toNodes(children).map((model) => {
    const node = spare.get(identity(model))?.shift();
    if (node) update(node, model);
    return node ?? model;
  });
  for (const node of [...spare.values()].flat()) {
    if (node.contains(document.activeElement)) parent.closest("section")?.focus({ preventScroll: true });
    node.remove();
  }
  arrange(parent, wanted);
}

/**
 * Whether the node holds the focus or some of the selection, both of which are lost if it moves.
 * @param {Node} node
 */
export function isInUse(node) {
  const selection = getSelection();
  return node.contains(document.activeElement) || (selection?.type === "Range" && selection.containsNode(node, true));
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
}

/**
 * @param {Node} node
 * @param {Node} model
 */
function update(node, model) {
  if (node instanceof Element && model instanceof Element) {
    for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of model.attributes) {
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    if (node instanceof HTMLElement && model instanceof HTMLElement) node.onclick = model.onclick;
    patch(node, ...model.childNodes);
  } else if (node.nodeValue !== model.nodeValue && !boundsSelection(node)) {
    node.nodeValue = model.nodeValue;
  }
}

/** @param {Node} text */
function boundsSelection(text) {
  const selection = getSelection();
  return selection?.type === "Range" && (selection.anchorNode === text || selection.focusNode === text);
}

/**
 * Nodes in use stay where they are, and the others move around them.
 * @param {Element} parent
 * @param {Node[]} nodes
 */
function arrange(parent, nodes) {
  let next = /** @type {Node | null} */ (parent.firstChild);
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else if (node.parentNode !== parent || !isInUse(node)) parent.insertBefore(node, next);
    else if (next && next.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING) next = node.nextSibling;
  }
}
