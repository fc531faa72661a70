// Markdown, as the server renders it. This is the only place where a string becomes HTML.

import { send } from "../core/api.js";
import { h, throttled } from "../core/dom.js";
import { live } from "../core/live.js";

/** In characters. The server shows a longer text as it is, and takes five times this at once. */
const LONGEST = 200_000;
const MOST_AT_ONCE = 200;
const policy = window.trustedTypes?.createPolicy("markdown", { createHTML: (html) => html });
/** @type {{text: string, done: (html: string | null) => void}[]} */
const waiting = [];

const flush = throttled(async () => {
  await Promise.resolve(); // So that all which one drawing asks for goes together.
  while (waiting.length) {
    let size = 0;
    const over = waiting.findIndex(({ text }, at) => {
      size += text.length;
      return size > LONGEST || at === MOST_AT_ONCE;
    });
    const batch = waiting.splice(0, over < 0 ? waiting.length : over);
    const page = await send("POST", "/markdown", { texts: batch.map(({ text }) => text) }).catch(() => null);
    for (const [at, { done }] of batch.entries()) done(page?.items[at] ?? null);
  }
}, 0);

/** @param {string} text @returns {Promise<string | null>} */
const rendered = (text) =>
  new Promise((done) => {
    waiting.push({ text, done });
    flush();
  });

/** What has not been rendered yet is shown as plain text, so nothing waits for the server. */
export function growingMarkdown() {
  const done = h("div", "rendered");
  const rest = h("div", "plain");
  let [text, wanted, shown] = ["", "", ""];
  const draw = () => {
    if (!text.startsWith(shown)) {
      shown = "";
      done.replaceChildren();
    }
    rest.textContent = text.slice(shown.length).replace(/^\n+/, "");
  };
  /** Once the server is back. */
  const again = () => {
    const once = new AbortController();
    live.on("changes", once.signal, () => {
      once.abort();
      if (done.isConnected) render();
    });
  };
  const render = throttled(async () => {
    const asked = wanted;
    const html = asked === shown || asked.length > LONGEST ? null : await rendered(asked);
    if (html === null && asked !== shown && asked.length <= LONGEST) again();
    if (html === null || !text.startsWith(asked)) return;
    done.innerHTML = policy ? policy.createHTML(html) : html;
    for (const wide of done.querySelectorAll("pre, table")) wide.setAttribute("tabindex", "0");
    shown = asked;
    draw();
  }, 120);
  /** @param {string} now @param {boolean} whole otherwise its last line may still change its meaning */
  function set(now, whole) {
    text = now;
    wanted = whole ? now : now.slice(0, now.lastIndexOf("\n") + 1);
    draw();
    if (wanted) render();
  }
  return { element: h("div", "markdown", done, rest), set };
}

/** @param {string} text */
export function markdown(text) {
  const { element, set } = growingMarkdown();
  set(text, true);
  return element;
}
