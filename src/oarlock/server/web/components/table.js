// Lists as tables, which stack at phone width, and come a page at a time.

import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { button } from "./controls.js";

/**
 * The classes are `main`, `number`, `actions`, and `minor` for what a phone leaves out.
 * @template T @typedef {[string, (item: T) => Content, string?]} Column
 */

/** @template T @param {Column<T>[]} columns @param {T[]} items */
export function table(columns, items) {
  const head = columns.map(([name, , classes = ""]) =>
    h("th", classes, /actions|pick/.test(classes) ? h("span", "unseen", name) : name),
  );
  const row = (/** @type {T} */ item) => columns.map(([, cell, classes = ""]) => h("td", classes, cell(item)));
  const rows = items.map((item) => h("tr", {}, row(item)));
  return h("table", "list", h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows));
}

const PAGE = 50;

/**
 * `refresh` reads as many again as are shown. Of two reads at once, the later wins.
 * @template T @param {() => [string, import("../core/api.js").Query]} source @param {(items: T[]) => Content} draw
 */
export function pagedList(source, draw) {
  const element = h("div", "stack");
  /** @type {T[]} */
  let items = [];
  let reads = 0;
  let shown = "";

  /** @param {T[]} before @param {import("../core/api.js").Query} range */
  async function read(before, range) {
    const mine = ++reads;
    const [from, query] = source();
    const page = await get(from, { ...query, ...range });
    const now = JSON.stringify([from, query, before.length, page]);
    if (mine !== reads || now === shown) return;
    shown = now;
    items = [...before, ...page.items];
    const more = () => read(items, { limit: PAGE, after: page.next });
    fill(element, draw(items), page.next !== null && button("Show more", more, { class: "more" }));
  }

  return { element, refresh: () => read([], { limit: Math.min(Math.max(items.length, PAGE), 1000) }) };
}
