// A session's or a run's log, folded: read up to its end, and then kept current.

import { get } from "./api.js";
import { Transcript } from "./fold.js";
import { stream } from "./stream.js";

/** @param {string} of `/sessions/ID` or `/runs/ID` @param {AbortSignal} signal */
export async function readLog(of, signal) {
  const log = new Transcript();
  // Pages are several times faster than the stream.
  let after = 0;
  while (after !== null) {
    const page = await get(`${of}/log`, { limit: 1000, after }, signal);
    for (const event of page.items) log.apply(event);
    after = page.next;
  }
  return log;
}

/** Calls `changed` now, and then at most once a frame.
 * @param {string} of @param {Transcript} log @param {AbortSignal} signal @param {() => void} changed */
export function follow(of, log, signal, changed) {
  let due = false;
  const items = (/** @type {LogEvent[]} */ events) => {
    for (const event of events) log.apply(event);
    if (due) return;
    due = true;
    requestAnimationFrame(() => {
      due = false;
      if (!signal.aborted) changed();
    });
  };
  changed();
  return stream(`${of}/events`, log.seq, { signal, items });
}
