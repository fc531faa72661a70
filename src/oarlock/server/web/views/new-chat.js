// The start of a chat: with which agent, on what, and where.

import { composer } from "../components/composer.js";
import { firstKey } from "../components/first-key.js";
import { fields } from "../components/form.js";
import { offered, runOptions } from "../components/run-options.js";
import { sessionList } from "../components/session-list.js";
import { startRun } from "../components/talk.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { go } from "../core/router.js";
import { drafts } from "../core/storage.js";

/** @param {Route} route */
export async function newChatView({ query, signal }) {
  const [offer, info, sessions] = await Promise.all([offered(), get("/info"), sessionList("", signal)]);
  // A link may choose among these, but not what the agent may do unasked, or where.
  const linked = ["agent", "runner", "model"].flatMap((name) => (query.has(name) ? [[name, query.get(name)]] : []));
  /** @type {Draft} */
  const choice = linked.length ? Object.fromEntries(linked) : (drafts.get("new-chat") ?? {});
  const about = h("p", "muted");
  const changed = () => {
    drafts.set("new-chat", choice);
    const spec = offer.agents.find(({ name }) => name === choice.agent);
    about.textContent = spec ? spec.description : "The coding agent reads, edits and runs commands in a folder.";
  };
  const agents = [["", "The coding agent"], ...offer.agents.map(({ name }) => [name])];
  const settings = fields(
    [
      { name: "agent", label: "Agent", kind: "select", choices: agents, half: true },
      ...runOptions(offer, "The agent's own"),
      { name: "cwd", label: "Folder on the server", placeholder: info.cwd },
    ],
    choice,
    changed,
  );
  const begin = async (/** @type {import("../components/composer.js").Message} */ message) => {
    const { agent, ...options } = choice;
    go(path`/chat/${(await startRun("/runs", { ...message, agent, options })).session_id}`);
  };
  changed();
  const start = [
    h("h1", {}, "New chat"),
    about,
    await firstKey(offer.models),
    composer("new", begin, h("span", "grow")).element,
  ];
  return h("div", "chat fresh", sessions, h("div", "page narrow", start, settings));
}
