// The replica's time, which decides when an exception expires. The operator's own clock may differ.

let aheadMs = 0;

/** @param {number} unixMs */
export function setClock(unixMs) {
  aheadMs = unixMs - Date.now();
}

export function now() {
  return Date.now() + aheadMs;
}
