// A chat with an agent as it stands in the editor, saved or not.

import { path } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { drafts } from "../core/storage.js";
import { composer } from "./composer.js";
import { button, link } from "./controls.js";
import { empty } from "./states.js";
import { startRun, talk } from "./talk.js";

/**
 * @param {string} key under which it outlasts a reload @param {Draft} draft
 * @param {(action: () => Promise<unknown>) => Promise<void>} withDraft
 * @param {(log: import("../core/fold.js").Transcript | null) => void} changed @param {AbortSignal} signal
 */
export function trial(key, draft, withDraft, changed, signal) {
  const element = h("aside", { class: "trial pane", "aria-label": "Try it", hidden: true });
  let current = new AbortController();

  /** @param {string | null} id */
  function forget(id = null) {
    current.abort();
    current = new AbortController();
    drafts.set(`trial:${key}`, id);
    changed(null);
  }

  /** @param {Content} actions @param {Content} content */
  function draw(actions, content) {
    const close = () => {
      forget();
      element.hidden = true;
    };
    element.hidden = false;
    fill(
      element,
      h(
        "header",
        "chat-head",
        h("h2", "grow", "Try it"),
        actions,
        button("Close", close, { icon: "close", bare: true }),
      ),
      content,
    );
  }

  /** @param {string} id */
  async function show(id) {
    forget(id);
    const chat = await talk(id, AbortSignal.any([signal, current.signal]));
    draw(
      [button("Start over", open, { class: "quiet" }), link("Open", path`/chat/${id}`, "button quiet")],
      chat.element,
    );
    chat.start(() => changed(chat.log));
  }

  function open() {
    forget();
    const begin = (/** @type {import("./composer.js").Message} */ message) =>
      withDraft(async () => show((await startRun("/runs", { ...message, agent: draft })).session_id));
    const advice =
      "It runs as it stands in the editor, with real tools, in the server's folder. Nothing is saved but the run.";
    draw(
      null,
      h("div", "talk", empty("Give it something to do", advice), composer(key, begin, h("span", "grow")).element),
    );
    element.querySelector("textarea")?.focus();
  }

  const earlier = drafts.get(`trial:${key}`);
  if (earlier) show(earlier).catch(() => signal.aborted || forget());
  return { element, open };
}
