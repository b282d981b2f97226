// Search and paging for a list that Weir hands out a page at a time.

/** @import { PageQuery } from "./types.js" */
import { byId, element } from "./dom.js";
import { count } from "./format.js";
import { patch } from "./patch.js";

export class Pager {
  #offset = 0;
  #name;
  #size;
  #refresh;

  /**
   * @param {string} name The page has `#NAME-search` and `#NAME-pages`.
   * @param {number} size
   * @param {() => void} refresh
   */
  constructor(name, size, refresh) {
    this.#name = name;
    this.#size = size;
    this.#refresh = refresh;
    byId(`${name}-search`).addEventListener("input", () => this.#turnTo(0));
  }

  /** @returns {PageQuery} */
  query() {
    return { search: byId(`${this.#name}-search`, HTMLInputElement).value, offset: this.#offset, limit: this.#size };
  }

  /**
   * @param {PageQuery} query
   * @param {number} total How many it found.
   */
  show({ offset }, total) {
    const last = Math.max(0, Math.ceil(total / this.#size) - 1) * this.#size;
    if (this.#offset > last && this.#offset === offset) this.#turnTo(last);
    /** @type {(label: string, target: number) => Element} */
    const turner = (label, target) => {
      const isPossible = target >= 0 && target <= last;
      // A button that is `disabled` would drop the focus.
      const click = () => isPossible && this.#turnTo(target);
      return element("button", { type: "button", "aria-disabled": !isPossible, click }, label);
    };
    const range = `${count(offset + 1)}–${count(Math.min(offset + this.#size, total))} of ${count(total)}`;
    const turners = [turner("Previous", offset - this.#size), turner("Next", offset + this.#size)];
    patch(byId(`${this.#name}-pages`), ...(last > 0 ? [element("small", {}, range), ...turners] : []));
  }

  /** @param {number} offset */
  #turnTo(offset) {
    this.#offset = offset;
    this.#refresh();
  }
}
