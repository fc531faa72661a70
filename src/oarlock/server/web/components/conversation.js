// A transcript as a list that draws only what has changed, and of a long one only the end.

import { arrange, fill, h } from "../core/dom.js";
import { textOf } from "../core/fold.js";
import { button } from "./controls.js";
import { entryFor } from "./entries.js";

/** @import { Item, Transcript } from "../core/fold.js" */
/** @import { Entry, Scene } from "./entries.js" */

const FIRST_ITEMS = 60;
const MORE_ITEMS = 20;
/** In pixels: so near the end, it follows what is added. */
const NEAR_END = 60;

/** @param {Transcript} log */
function activity({ run, open, queue }) {
  const waiting = (/** @type {string} */ label, /** @type {Block[]} */ content) =>
    h("div", "said unsent", h("span", "help", label), h("div", "bubble", h("p", "plain", textOf(content))));
  const doing = run.stopping ? "Stopping…" : run.queued ? "Waiting for its turn…" : "Working…";
  return [
    run.unfinished &&
      !open.size &&
      h("p", "note", h("span", "spinner"), run.result ? "Waiting to be continued…" : doing),
    run.steering.map(({ content }) => waiting(run.unfinished ? "Before its next step" : "Not delivered", content)),
    queue.map(({ content }) => waiting("After this run", content)),
  ];
}

/** @param {Transcript} log @param {Omit<Scene, "nest">} given */
export function conversation(log, given) {
  /** @type {Scene} */
  const scene = { ...given, nest: (child) => conversation(child, { ...given, fork: undefined }) };
  /** @type {WeakMap<Item, Entry & {revision?: number}>} */
  const entries = new WeakMap();
  let first = Math.max(0, log.items.length - FIRST_ITEMS);
  let doing = "";
  const [list, tail] = [h("div", "entries"), h("div", "entries")];

  /** @param {Item} item */
  function drawn(item) {
    /** @type {Entry & {revision?: number}} */
    const entry = entries.get(item) ?? entryFor(item, log, scene);
    if (entry.revision !== item.revision) entry.update?.();
    entry.revision = item.revision;
    entries.set(item, entry);
    return entry.element;
  }

  function update() {
    // After a rewind there may be fewer.
    first = Math.min(first, Math.max(0, log.items.length - FIRST_ITEMS));
    const hidden = [...log.open.values()].filter((item) => !log.parent && item.seq < log.items[first].seq);
    earlier.hidden = first === 0;
    arrange(list, [...hidden, ...log.items.slice(first)].map(drawn));
    const { run, open, queue } = log;
    const now = [run.id, run.status, run.stopping, open.size, run.steering.map(({ seq }) => seq), queue.length].join();
    if (doing !== now && !log.parent) fill(tail, activity(log));
    doing = now;
  }

  /** @param {number} more */
  function showEarlier(more) {
    first = Math.max(0, first - more);
    update();
  }

  const earlier = button("Show earlier", () => showEarlier(10 * MORE_ITEMS), { class: "more" });
  return { element: h("div", "conversation", earlier, list, tail), update, showEarlier, earlier };
}

/** A conversation that scrolls by itself: it follows the end, and draws earlier items as they are neared.
 * @param {Transcript} log @param {Omit<Scene, "nest">} scene */
export function scrollingConversation(log, scene) {
  const { element: content, update, showEarlier, earlier } = conversation(log, scene);
  let following = true;
  let top = 0;
  const toEnd = () => {
    following = true;
    scroller.scrollTop = scroller.scrollHeight;
  };
  const latest = button("Go to the latest", toEnd, { icon: "down", bare: true, class: "latest" });
  const onscroll = () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END;
    // Only a move upwards lets go: the end may have grown since we scrolled to it.
    following = atEnd || (following && scroller.scrollTop >= top);
    top = scroller.scrollTop;
    latest.hidden = following;
    if (earlier.hidden || following || top > 2 * scroller.clientHeight) return;
    const fromEnd = scroller.scrollHeight - top;
    showEarlier(MORE_ITEMS);
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
  };
  const scroller = h(
    "div",
    { class: "scroller", tabindex: 0, role: "region", "aria-label": "Conversation", onscroll },
    content,
  );
  const sizes = new ResizeObserver(() => following && toEnd());
  for (const watched of [content, scroller]) sizes.observe(watched);
  scene.signal.addEventListener("abort", () => sizes.disconnect());
  // What a person unfolds should stay where they are looking.
  scroller.addEventListener("click", (event) => {
    if (event.target instanceof Element && event.target.closest("summary")) following = false;
  });
  latest.hidden = true;
  return { element: h("div", "scrolling", scroller, latest), update, toEnd };
}
