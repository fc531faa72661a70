// What the whole page knows at all times: the open requests, that a run has changed, and whether the server is there.

import { ApiError, get } from "./api.js";
import { throttled } from "./dom.js";
import { stream } from "./stream.js";

const HIDDEN_POLL_MS = 5000;
const events = new EventTarget();

export const live = {
  /** The oldest hundred. @type {Api<"Request">[]} */
  pending: [],
  morePending: false,
  online: true,
  /** `changes` comes at most a few times a second, and after the server was away.
   * @param {"inbox" | "changes" | "online"} type @param {AbortSignal} signal @param {() => unknown} listener */
  on(type, signal, listener) {
    events.addEventListener(type, listener, { signal });
  },
};

async function readInbox() {
  const page = await get("/runs/pending");
  live.pending = page.items;
  live.morePending = page.next !== null;
  events.dispatchEvent(new Event("inbox"));
}

export const refresh = throttled(async () => {
  // The stream says when the server is away, and this is called again when it is back.
  await readInbox().catch(() => {});
  events.dispatchEvent(new Event("changes"));
}, 300);

/** @param {boolean} online */
function connected(online) {
  if (online) refresh();
  if (online === live.online) return;
  live.online = online;
  events.dispatchEvent(new Event("online"));
}

/** Returns once the inbox has been read. @param {AbortSignal} signal */
export async function startLive(signal) {
  await readInbox();
  const poll = setInterval(() => document.hidden && readInbox().catch(() => {}), HIDDEN_POLL_MS);
  signal.addEventListener("abort", () => clearInterval(poll));
  const follow = () =>
    stream("/changes", null, { signal, items: refresh, connected }).catch((error) => {
      if (!(error instanceof ApiError)) throw error;
      // Such as a server that came back with another store, and so refused our position.
      if (!signal.aborted) setTimeout(follow, 1000);
    });
  follow();
}
