// Keeps each part of the page up to date.

/** A slow answer means a busy Weir or a long list, so the next request waits this many times as long. */
const BACK_OFF = 3;
const LONGEST_PAUSE_MS = 10_000;

/** @type {(() => void)[]} */
const refreshers = [];

/**
 * Runs `update` again and again while the page is in view, never twice at once.
 * @param {number} pauseMs
 * @param {() => Promise<void>} update
 * @returns {() => void} Runs it without waiting for the pause to end.
 */
export function poll(pauseMs, update) {
  let timer = 0;
  let running = false;
  let wantedAgain = false;
  const run = async () => {
    wantedAgain = running;
    if (running || document.hidden) return;
    clearTimeout(timer);
    running = true;
    const start = performance.now();
    await update().catch(reportError);
    running = false;
    const pause = Math.min(Math.max(pauseMs, BACK_OFF * (performance.now() - start)), LONGEST_PAUSE_MS);
    timer = setTimeout(run, wantedAgain ? 0 : pause);
  };
  refreshers.push(run);
  timer = setTimeout(run);
  return run;
}

export function refreshAll() {
  for (const refresh of refreshers) refresh();
}

document.addEventListener("visibilitychange", refreshAll);
