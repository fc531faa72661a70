// Buttons, badges, tabs and the other small parts that every view is made of.

import { h, newId } from "../core/dom.js";
import { relative } from "../core/format.js";
import { icon } from "./icons.js";
import { prose, report, toast } from "./states.js";

/**
 * It takes no second click until its action is done, and shows what that throws. With `bare`, only its icon is seen.
 * @param {string} label @param {() => unknown} action
 * @param {{icon?: import("./icons.js").Icon, class?: string, bare?: boolean, key?: string}} options
 */
export function button(label, action, options = {}) {
  const onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      report(error);
    } finally {
      element.ariaBusy = null;
    }
  };
  const named = options.bare ? { "aria-label": label, title: label } : {};
  const element = h(
    "button",
    {
      type: "button",
      class: options.class ?? (options.bare && "quiet"),
      "aria-keyshortcuts": options.key,
      ...named,
      onclick,
    },
    options.icon && icon(options.icon),
    !options.bare && h("span", {}, label),
    options.key && h("kbd", { "aria-hidden": "true" }, options.key),
  );
  return element;
}

/** @param {string} label @param {string} to @param {string} classes @param {import("./icons.js").Icon} [image] */
export const link = (label, to, classes = "", image) =>
  h("a", { href: `#${to}`, class: classes || null }, image && icon(image), label);

/** @param {string} label @param {() => string} text */
export function copyButton(label, text) {
  const copy = async () => {
    if (!navigator.clipboard) throw new Error("A browser lets a page copy only on localhost or over HTTPS.");
    await navigator.clipboard.writeText(text());
    toast("Copied.");
  };
  return button(label, copy, { icon: "copy", bare: true });
}

/** @param {string} label @param {Content[]} actions */
export function menu(label, ...actions) {
  const list = h("div", { class: "menu", id: newId(), popover: "auto", onclick: () => list.hidePopover() }, actions);
  const place = () => {
    const box = opener.getBoundingClientRect();
    const below = box.bottom < innerHeight - 260;
    list.style.inset = `${below ? `${box.bottom + 4}px` : "auto"} ${innerWidth - box.right}px ${below ? "auto" : `${innerHeight - box.top + 4}px`} auto`;
  };
  const attributes = { type: "button", class: "quiet", "aria-label": label, title: label, popovertarget: list.id };
  const opener = h("button", { ...attributes, onclick: place }, icon("more"));
  return [opener, list];
}

/** @type {Record<string, [string, string]>} */
const STATUSES = {
  success: ["Done", "good"],
  running: ["Running", "busy"],
  queued: ["Queued", ""],
  waiting: ["Waiting", "warn"],
  cancelled: ["Stopped", ""],
  refused: ["Refused", "bad"],
  max_turns: ["Out of turns", "bad"],
  max_budget: ["Over budget", "bad"],
  error: ["Failed", "bad"],
};
export const STATUS_NAMES = Object.entries(STATUSES).map(([status, [name]]) => [status, name]);

/** @param {Content} text @param {string} tone */
export const badge = (text, tone = "") => h("span", `badge ${tone}`, text);

/** @param {string} status */
export const statusBadge = (status) => badge(...(STATUSES[status] ?? [status, ""]));

/** @param {{status: string, awaited_host: string | null}} run */
export const runBadge = ({ status, awaited_host }) =>
  awaited_host ? badge(`Waits for the host ${awaited_host}`, "warn") : statusBadge(status);

/** @param {number} ts */
export function time(ts) {
  const date = new Date(ts * 1000);
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, relative(ts));
}

setInterval(() => {
  for (const element of document.querySelectorAll("time")) {
    element.textContent = relative(Date.parse(element.dateTime) / 1000);
  }
}, 20_000);

/** @param {Content} title @param {string} about @param {Content[]} actions */
export const heading = (title, about, ...actions) =>
  h(
    "header",
    "heading",
    h("div", "grow", h("h1", {}, title), about && h("p", "muted", prose(about))),
    h("div", "row", actions),
  );

/** @param {[string, Content][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    "facts",
    pairs.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

/** One of several, as buttons. @param {string} label @param {string[][]} choices values and their names
 * @param {string} chosen @param {(value: string) => unknown} choose */
export function segments(label, choices, chosen, choose) {
  const buttons = choices.map(([value, name]) => {
    const onclick = () => {
      for (const other of buttons) other.ariaPressed = String(other.value === value);
      choose(value);
    };
    return h(
      "button",
      { type: "button", value, "data-key": `${label}:${value}`, "aria-pressed": String(value === chosen), onclick },
      name,
    );
  });
  return h("div", { class: "segments", role: "group", "aria-label": label }, buttons);
}

/** @param {string} label @param {string[][]} choices @param {string} chosen @param {(value: string) => unknown} choose */
export function select(label, choices, chosen, choose) {
  const known = choices.some(([value]) => value === chosen) ? choices : [...choices, [chosen]];
  const options = known.map(([value, name]) => h("option", { value, selected: value === chosen }, name ?? value));
  const element = h("select", { "aria-label": label || null, onchange: () => choose(element.value) }, options);
  return element;
}

/** @param {string} label @param {string} value @param {(value: string) => unknown} search */
export function searchBox(label, value, search) {
  const attributes = { type: "search", placeholder: label, "aria-label": label, maxlength: 200, value };
  const element = h("input", { ...attributes, oninput: () => search(element.value) });
  return element;
}

/** Its content is made when it is first opened. @param {Content} summary @param {() => Content} content @param {string} classes */
export function folded(summary, content, classes = "folded") {
  const element = h("details", classes, h("summary", {}, summary));
  element.addEventListener("toggle", () => element.append(h("div", "inside", content())), { once: true });
  return element;
}
