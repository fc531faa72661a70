// One session: its conversation, and what can be done with it.

import { badge, button, link, menu } from "../components/controls.js";
import { confirmDelete, formDialog } from "../components/dialog.js";
import { liveGraph } from "../components/graph.js";
import { offered, runOptions } from "../components/run-options.js";
import { sessionList } from "../components/session-list.js";
import { startRun, talk } from "../components/talk.js";
import { download, get, path, send } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { dollars } from "../core/format.js";
import { live } from "../core/live.js";
import { go, reload } from "../core/router.js";

/** @param {Api<"SessionInfo">} info @param {import("../core/fold.js").Transcript} log */
function actionsFor(info, log) {
  const session = path`/sessions/${info.id}`;
  const rename = () =>
    formDialog({
      title: "Rename this chat",
      fields: [{ name: "title", label: "Title", required: true }],
      values: { title: info.title },
      verb: "Rename",
      action: (values) => send("PATCH", session, values).then(reload),
    });
  const undo = () =>
    formDialog({
      title: "Undo the last run?",
      about: "The conversation goes back to where it stood before. The log keeps what happened.",
      fields: [{ name: "files", label: "Also undo its edits to files", kind: "flag" }],
      verb: "Undo",
      action: (values) => send("POST", `${session}/rewind`, values),
    });
  const remove = () =>
    confirmDelete("this chat", "Its log, its runs and its open requests go for good.", async () => {
      await send("DELETE", session);
      go("/chat");
    });
  return menu(
    "More actions",
    button("Rename", rename),
    button("Fork", async () => go(path`/chat/${(await send("POST", `${session}/fork`)).id}`)),
    !log.sealed && button("Summarise the history", () => send("POST", `${session}/compact`)),
    !log.sealed && button("Undo the last run", undo),
    !log.sealed && button("Continue a stranded run", () => startRun(`${session}/resume`)),
    button("Export", () => download(`${info.id}.jsonl`, `${session}/export`)),
    button("Delete", remove, { class: "bad" }),
  );
}

/** @param {Route} route */
export async function chatView({ args: [id], signal }) {
  /** @type {Api<"SessionInfo">} */
  let info = await get(path`/sessions/${id}`);
  if (info.id !== info.root_id) {
    location.replace(path`#/chat/${info.root_id}`);
    return null;
  }
  /** @type {Draft} */
  const next = {};
  const choose = async () =>
    formDialog({
      title: "From the next message on",
      fields: runOptions(await offered(), "As it is"),
      values: { ...next.options },
      verb: "Use these",
      action: (options) => {
        next.options = options;
        update();
      },
    });
  const options = button("Options", choose, { class: "quiet options" });
  const [sessions, chat] = await Promise.all([
    sessionList(info.id, signal),
    talk(info.id, signal, { next, controls: options }),
  ]);
  const { log } = chat;
  const [title, about, aside] = [h("h1"), h("p", "row muted"), h("aside", { "aria-label": "Its graph" })];
  /** @type {ReturnType<typeof liveGraph>} */
  let graph = null;
  let shown = "";

  function update() {
    const { name, version, runner, model, permission_mode } = log.setup?.spec ?? {};
    const chosen = { runner, model: model ?? (runner === "native" && log.model), permission_mode, ...next.options };
    const words = Object.values(chosen).filter((value) => value && value !== "native" && value !== "default");
    options.textContent = words.join(" · ") || "Options";
    options.ariaLabel = `Options: ${words.join(", ")}`;
    graph ??= liveGraph(log, (child) => go(path`/runs/${child.run.id}`));
    if (graph && !aside.firstChild) aside.append(graph.element);
    aside.hidden = !graph;
    graph?.update();
    const now = JSON.stringify([info, name]);
    if (now === shown) return;
    shown = now;
    title.textContent = info.title || "Untitled";
    const agent = name && (version === null ? badge(`${name}, unsaved`) : link(name, path`/agents/${name}`));
    fill(
      about,
      agent,
      h("span", { class: "mono about", title: info.cwd }, info.cwd),
      info.cost_usd !== 0 && dollars(info.cost_usd),
    );
  }

  live.on("changes", signal, async () => {
    info = await get(path`/sessions/${info.id}`).catch(() => info);
    update();
  });
  chat.start(update);
  const head = h("header", "chat-head", h("div", "grow", title, about), actionsFor(info, log));
  return h("div", "chat", sessions, h("div", "pane", head, h("div", "beside", chat.element, aside)));
}
