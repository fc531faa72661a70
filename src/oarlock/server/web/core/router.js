// The address after the #, and the view that it names.

import { withQuery } from "./api.js";

/** @typedef {(route: Route) => Promise<Content>} View */

export function address() {
  const [, to, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { to: to || "/inbox", query: new URLSearchParams(query) };
}

/** @param {string} to */
export function go(to) {
  if (location.hash === `#${to}`) reload();
  else location.hash = to;
}

/** Draws the view again. */
export const reload = () => dispatchEvent(new Event("hashchange"));

/** Puts a view's state in the address, and draws nothing. @param {import("./api.js").Query} query */
export function remember(query) {
  history.replaceState(null, "", `#${withQuery(address().to, query)}`);
}

/** A `*` in a pattern stands for one part. @param {Record<string, View>} views @param {string} to */
export function match(views, to) {
  const parts = to.split("/").filter(Boolean);
  for (const [pattern, view] of Object.entries(views)) {
    const wanted = pattern.split("/").filter(Boolean);
    if (wanted.length === parts.length && wanted.every((part, at) => part === "*" || part === parts[at])) {
      try {
        return { view, args: parts.filter((_, at) => wanted[at] === "*").map(decodeURIComponent) };
      } catch {
        return null; // It was cut in the middle of an escape.
      }
    }
  }
  return null;
}
