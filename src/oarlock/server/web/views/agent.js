// One agent, new or saved: its editor, its file and versions, and a place to try it.

import { agentForm } from "../components/agent-form.js";
import { badge, button, heading, link, menu, segments } from "../components/controls.js";
import { confirmDelete } from "../components/dialog.js";
import { checkTyped, clearErrors, showError, typedError } from "../components/form.js";
import { graphEditor } from "../components/graph-editor.js";
import { offered } from "../components/run-options.js";
import { callout, loading, report, toast } from "../components/states.js";
import { trial } from "../components/trial.js";
import { agentFile, versionHistory } from "../components/versions.js";
import { ApiError, all, get, path, send } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { go, reload, remember } from "../core/router.js";
import { drafts } from "../core/storage.js";

/** @param {string} reference @returns {Promise<Draft>} */
const fieldsOf = async (reference) =>
  JSON.parse((await get(path`/agents/${reference}/export`, { format: "json" })).text);

/** The same for a draft whose changes have been typed away again. @param {Draft} draft */
const comparable = (draft) =>
  JSON.stringify({ permissions: {}, ...draft }, (_, value) =>
    value && typeof value === "object" && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value,
  );

/** What the editor starts from. @param {Api<"AgentSpec"> | null} saved @param {URLSearchParams} query */
async function original(saved, query) {
  if (saved) return fieldsOf(`${saved.name}@${saved.version}`);
  const from = query.get("from");
  if (from) return { ...(await fieldsOf(from)), name: `${from}-copy` };
  return query.has("graph")
    ? { graph: { nodes: [], edges: [] } }
    : query.has("tool")
      ? { tools: query.getAll("tool") }
      : {};
}

/** @param {Route} route */
export async function agentView({ args: [reference], query, signal }) {
  /** @type {Api<"AgentSpec"> | null} */
  const saved = reference ? await get(path`/agents/${reference.split("@")[0]}`) : null;
  const [start, offer, tools] = await Promise.all([original(saved, query), offered(), all("/tools")]);
  const origin = Object.fromEntries([...query].filter(([name]) => name !== "tab"));
  const key = `agent:${saved?.name ?? JSON.stringify(origin)}`;
  const untouched = comparable(start);
  /** `version` is the one that the changes were made to. @type {{version: number, draft: Draft}} */
  const work = drafts.get(key) ?? { version: saved?.version ?? 0, draft: start };
  const { draft } = work;
  const discard = () => {
    drafts.set(key, null);
    reload();
  };
  const unsaved = h("span", "row", badge("Unsaved changes", "warn"), button("Discard", discard, { class: "quiet" }));
  const changed = () => {
    unsaved.hidden = comparable(draft) === untouched;
    drafts.set(key, unsaved.hidden ? null : work);
  };

  const graph = draft.graph && graphEditor(draft.graph, offer, tools, changed);
  /** @type {Record<string, HTMLElement>} */
  const panels = {
    ...(graph && { graph: graph.element }),
    settings: agentForm(draft, offer, tools, Boolean(saved), changed),
  };
  if (saved) Object.assign(panels, { file: h("div"), versions: h("div") });
  const [tabs, editor] = [h("div"), h("div", "stack", Object.values(panels))];

  /** @param {string} tab */
  function open(tab) {
    for (const [name, panel] of Object.entries(panels)) panel.hidden = name !== tab;
    const names = Object.keys(panels).map((name) => [name, name[0].toUpperCase() + name.slice(1)]);
    const choose = (/** @type {string} */ name) => {
      remember({ ...origin, tab: name });
      open(name);
    };
    fill(tabs, names.length > 1 && segments("Part", names, tab, choose));
    if (!saved || panels[tab].firstChild) return;
    fill(panels[tab], loading());
    (tab === "file" ? agentFile(saved) : versionHistory(saved)).then((content) => fill(panels[tab], content), report);
  }

  /** Shows an error of the draft at its field. @param {() => Promise<unknown>} action */
  async function withDraft(action) {
    try {
      checkTyped(editor);
      if (draft.graph?.nodes.length === 0) throw new ApiError("typed", "Add a node first.", "graph");
      clearErrors(editor);
      await action();
    } catch (error) {
      if (!(error instanceof ApiError && error.field)) throw error;
      open(graph && error.field.startsWith("graph") ? "graph" : "settings");
      graph?.reveal(error.field);
      // The node that is now shown may have an empty field, which says it better.
      showError(editor, typedError(editor) ?? error);
      throw new ApiError(error.code, "Mend the field that is marked, and try again.");
    }
  }

  /** @param {number | null} version null to save whatever has been saved since */
  async function save(version) {
    try {
      await withDraft(async () => {
        const { name, version: now } = saved
          ? await send("PUT", path`/agents/${saved.name}`, draft, { if_version: version })
          : await send("POST", "/agents", draft).catch(atName);
        drafts.set(key, null);
        toast(`Saved ${name} as version ${now}.`);
        if (saved) reload();
        else go(path`/agents/${name}`);
      });
    } catch (error) {
      if (!(error instanceof ApiError) || !["conflict", "spec", "typed"].includes(error.code)) throw error;
      if (editor.querySelector(".problem")) return;
      const anyway =
        saved &&
        error.code === "conflict" &&
        h(
          "p",
          {},
          button("Save mine as the next version", () => save(null)),
        );
      editor.prepend(h("div", { class: "problem", role: "alert" }, callout("bad", error.message, anyway)));
    }
  }

  const remove = () =>
    confirmDelete(`${saved?.name}`, "All its versions go. Its runs stay.", async () => {
      await send("DELETE", path`/agents/${draft.name}`);
      drafts.set(key, null);
      go("/agents");
    });
  const trying = trial(key, draft, withDraft, (log) => graph?.light(log), signal);
  const others = saved && [
    link("Chat with it", path`/chat?agent=${saved.name}`),
    link("Its runs", path`/runs?agent=${saved.name}`),
    link("Make a copy", path`/new-agent?from=${saved.name}`),
    saved.version !== 0 && button("Delete", remove, { class: "bad" }),
  ];
  const actions = [
    unsaved,
    button("Try it", trying.open, { icon: "play" }),
    button("Save", () => save(work.version), { class: "primary" }),
    others && menu("More actions", others),
  ];
  const about = saved
    ? saved.version
      ? `Version ${saved.version}`
      : "A starter. Saving replaces it with your own."
    : "";
  open(Object.keys(panels).find((name) => name === query.get("tab")) ?? Object.keys(panels)[0]);
  changed();
  const title = saved?.name ?? (graph ? "New graph" : "New agent");
  return h("div", "workbench", h("div", "page", heading(title, about, actions), tabs, editor), trying.element);
}

/** A name that is taken is the one conflict that a new agent can have. @param {unknown} error @returns {never} */
function atName(error) {
  throw error instanceof ApiError && error.code === "conflict" ? new ApiError("spec", error.message, "name") : error;
}
