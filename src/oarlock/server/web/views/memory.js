// What agents remember: by namespace, or by a search.

import { button, heading, searchBox, select, time } from "../components/controls.js";
import { confirmDelete, formDialog } from "../components/dialog.js";
import { empty, report } from "../components/states.js";
import { pagedList, table } from "../components/table.js";
import { all, send, withQuery } from "../core/api.js";
import { h, throttled } from "../core/dom.js";
import { asText } from "../core/format.js";
import { live } from "../core/live.js";
import { go, reload, remember } from "../core/router.js";

/** With its version, so that what an agent wrote meanwhile is not lost.
 * @param {Draft} entry @param {() => unknown} [refresh] shows that, after a conflict */
function edit(entry, refresh) {
  const known = entry.version !== undefined;
  const isText = !known || typeof entry.value === "string";
  formDialog({
    title: known ? "Edit the entry" : "New entry",
    fields: [
      { name: "namespace", label: "Namespace", required: true, fixed: known, half: true },
      { name: "key", label: "Key", required: true, fixed: known, half: true },
      { name: "value", label: isText ? "Text" : "Value, in JSON", kind: isText ? "area" : "json", required: true },
    ],
    values: { ...entry },
    verb: "Save",
    action: async ({ namespace, key, value }) => {
      await send("PUT", "/memory/entry", { value, if_version: entry.version ?? 0 }, { namespace, key }).finally(
        refresh,
      );
      if (!known) go(withQuery("/memory", { namespace }));
    },
  });
}

/** @param {Api<"MemoryEntry">} entry @param {() => unknown} refresh */
const remove = ({ namespace, key, version }, refresh) =>
  confirmDelete("this entry", `${key}, in ${namespace}`, () =>
    send("DELETE", "/memory/entry", undefined, { namespace, key, if_version: version }).finally(refresh).then(reload),
  );

/** @param {() => unknown} refresh @returns {import("../components/table.js").Column<Api<"MemoryEntry">>[]} */
const columns = (refresh) => [
  ["Key", ({ key, namespace }) => [key, h("p", "help", namespace)], "main"],
  ["Value", ({ value }) => h("span", "plain clamped", asText(value).slice(0, 1000))],
  ["Written", ({ updated_at }) => time(updated_at), "number minor"],
  [
    "Actions",
    (entry) => [
      button("Edit", () => edit(entry, refresh)),
      button("Delete", () => remove(entry, refresh), { class: "quiet bad" }),
    ],
    "actions",
  ],
];

/** @param {Route} route */
export async function memoryView({ query, signal }) {
  const namespaces = await all("/memory");
  const chosen = { namespace: query.get("namespace") ?? namespaces[0] ?? "", q: query.get("q") ?? "" };
  const add = button("New entry", () => edit({ namespace: chosen.namespace }), { class: "primary", icon: "plus" });
  const top = heading("Memory", "What agents keep from one run to the next.", add);
  if (!namespaces.length) {
    return h(
      "div",
      "page",
      top,
      empty("Nothing is remembered yet", "Give an agent a namespace under `memory`, and it can read and write there."),
    );
  }
  const list = pagedList(
    () =>
      chosen.q.trim() ? ["/memory/search", { q: chosen.q }] : ["/memory/entries", { namespace: chosen.namespace }],
    (/** @type {Api<"MemoryEntry">[]} */ entries) =>
      entries.length
        ? table(columns(quietly), entries)
        : empty("No entry is here", "A search looks for whole words, in every namespace."),
  );
  /** @returns {Promise<void>} */
  const quietly = () => list.refresh().catch(() => {});
  const refresh = throttled(() => list.refresh().catch(report), 150);
  const setter = (/** @type {keyof typeof chosen} */ name) => (/** @type {string} */ value) => {
    chosen[name] = value;
    // A search covers every namespace, and would hide the choice.
    if (name === "namespace") search.value = chosen.q = "";
    remember(chosen);
    refresh();
  };
  const search = searchBox("Search all memory", chosen.q, setter("q"));
  await list.refresh();
  live.on("changes", signal, quietly);
  const controls = [
    search,
    select(
      "Namespace",
      namespaces.map((name) => [name]),
      chosen.namespace,
      setter("namespace"),
    ),
  ];
  return h("div", "page", top, h("div", "row filters", controls), list.element);
}
