// The recent sessions, beside a chat.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { live } from "../core/live.js";
import { link, statusBadge, time } from "./controls.js";
import { pagedList } from "./table.js";

/** @param {string} current @param {AbortSignal} signal */
export async function sessionList(current, signal) {
  const row = (/** @type {Api<"SessionInfo">} */ { id, title, status, updated_at }) =>
    h(
      "a",
      { href: path`#/chat/${id}`, "aria-current": id === current && "page" },
      h("span", "title", title || "Untitled"),
      h("span", "row muted", time(updated_at), status && status !== "success" && statusBadge(status)),
    );
  const { element, refresh } = pagedList(
    () => ["/sessions", {}],
    (/** @type {Api<"SessionInfo">[]} */ items) =>
      items.length ? h("div", {}, items.map(row)) : h("p", "help", "Your chats will be listed here."),
  );
  await refresh();
  live.on("changes", signal, () => refresh().catch(() => {}));
  return h("nav", { class: "sessions", "aria-label": "Chats" }, link("New chat", "/chat", "button", "plus"), element);
}
