// The open requests, oldest first. Each is answered by one click or key.

import { heading, link } from "../components/controls.js";
import { firstKey } from "../components/first-key.js";
import { requestCard } from "../components/request.js";
import { callout, empty } from "../components/states.js";
import { get, path } from "../core/api.js";
import { arrange, h } from "../core/dom.js";
import { onKeys } from "../core/keys.js";
import { live } from "../core/live.js";

/** @param {Route} route */
export async function inboxView({ args: [wanted], signal }) {
  /** @type {[HTMLElement | null, Api<"Request"> | null]} */
  const [welcome, linked] = await Promise.all([firstKey(), wanted ? get(path`/requests/${wanted}`) : null]);
  /** @type {Map<string, HTMLElement>} */
  const cards = new Map();
  const answeredHere = new Set();
  const list = h("div", "stack");
  const advice = "Approvals and questions come here, and their runs wait for as long as it takes.";
  const nothing = empty("Nothing is waiting for you", advice, link("Start a chat", "/chat", "button"));
  const more = h("p", "help", "These are the oldest hundred. More follow as you answer them.");
  let selected = linked?.id ?? "";

  /** @param {string} id @param {boolean} focus */
  function select(id, focus) {
    selected = id;
    for (const [other, card] of cards) card.classList.toggle("selected", other === id);
    if (focus) cards.get(id)?.focus();
  }

  /** @param {Api<"Request">} request */
  function cardFor(request) {
    const where = link("Open its chat", path`/chat/${request.session_id}`);
    where.classList.add("origin");
    const name = (/** @type {Api<"SessionInfo">} */ { title }) => {
      where.textContent = title || where.textContent;
    };
    // A child's title is its own task, which may be the question itself.
    get(path`/sessions/${request.root_id}`, {}, signal).then(name, () => {});
    const card = requestCard(request, { keys: true, where, answering: () => answeredHere.add(request.id) });
    for (const type of ["focusin", "pointerdown"]) card.addEventListener(type, () => select(request.id, false));
    return card;
  }

  function update() {
    const before = [...cards.keys()];
    const open = new Map(live.pending.map((request) => [request.id, request]));
    for (const id of before) if (!open.has(id)) cards.delete(id);
    for (const [id, request] of open) if (!cards.has(id)) cards.set(id, cardFor(request));
    arrange(list, [...cards.values()]);
    nothing.hidden = cards.size > 0;
    more.hidden = !live.morePending;
    const ids = [...cards.keys()];
    if (answeredHere.has(selected) && !cards.has(selected))
      select(ids[Math.min(before.indexOf(selected), ids.length - 1)] ?? "", true);
    // One that was answered elsewhere stays selected, so that the key meant for it answers no other.
    else select(selected || (ids[0] ?? ""), false);
  }

  /** @param {number} step */
  function move(step) {
    const ids = [...cards.keys()];
    select(ids[Math.max(0, Math.min(ids.length - 1, ids.indexOf(selected) + step))] ?? "", true);
  }

  const inSelected = (/** @type {string} */ selector) =>
    /** @type {HTMLElement | null | undefined} */ (cards.get(selected)?.querySelector(selector));
  const press = (/** @type {string} */ key) => [key, () => inSelected(`[aria-keyshortcuts="${key}"]`)?.click()];
  onKeys(signal, {
    j: () => move(1),
    k: () => move(-1),
    r: () => inSelected("textarea, .reason")?.focus(),
    o: () => inSelected("header a")?.click(),
    ...Object.fromEntries([..."asd123456789"].map(press)),
  });
  live.on("inbox", signal, update);
  update();
  if (linked) requestAnimationFrame(() => cards.get(linked.id)?.focus());
  const elsewhere = linked && !cards.has(linked.id) && link("Open its chat.", path`/chat/${linked.session_id}`);
  const gone = live.morePending ? "That request is not among these. " : "That request is no longer open. ";
  const page = [heading("Inbox", ""), welcome, elsewhere && callout("info", gone, elsewhere), list, more, nothing];
  return h("div", "page narrow inbox", page);
}
