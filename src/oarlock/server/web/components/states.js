// What is shown while there is nothing else: loading, empty and failed; and passing messages.

import { ApiError } from "../core/api.js";
import { h } from "../core/dom.js";
import { icon } from "./icons.js";

const TOAST_MS = 4000;
export const toasts = h("div", { class: "toasts", role: "status" });

/** What stands between backticks is set as code. @param {string} text */
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

export const loading = () => h("div", { class: "state", role: "status" }, h("span", "spinner"), "Loading…");

/** @param {string} title @param {string} advice @param {Content[]} actions */
export const empty = (title, advice, ...actions) =>
  h("div", "state", h("h2", {}, title), h("p", {}, prose(advice)), actions.length > 0 && h("div", "row", actions));

/** @param {unknown} error @param {() => unknown} retry */
export function failure(error, retry) {
  const code = error instanceof ApiError ? error.code : "";
  const title = { offline: "The server is not there", not_found: "That is not here" }[code] ?? "That did not load";
  const again = h("button", { type: "button", onclick: retry }, "Try again");
  return h("div", { class: "state", role: "alert" }, h("h1", {}, title), h("p", {}, prose(messageOf(error))), again);
}

/** @param {"info" | "warn" | "bad"} tone @param {Content[]} content */
export const callout = (tone, ...content) =>
  h("div", `callout ${tone}`, tone !== "info" && icon("warning"), h("div", "grow", content));

/** An error stays until it is dismissed. @param {string} text @param {boolean} bad */
export function toast(text, bad = false) {
  const dismiss = () => element.remove();
  const close = h(
    "button",
    { type: "button", class: "quiet", "aria-label": "Dismiss", onclick: dismiss },
    icon("close"),
  );
  const element = h("div", bad ? "toast bad" : "toast", h("span", "grow", prose(text)), close);
  for (const other of [...toasts.children])
    if (!other.matches(".bad") || other.textContent === element.textContent) other.remove();
  toasts.append(element);
  if (!bad) setTimeout(dismiss, TOAST_MS);
}

/** @param {unknown} error */
export const report = (error) => toast(messageOf(error), true);
