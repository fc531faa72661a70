// One run, live: its figures, its graph, its tree in time, and all that was said.

import { button, facts, heading, link, runBadge, statusBadge, time } from "../components/controls.js";
import { conversation } from "../components/conversation.js";
import { formDialog } from "../components/dialog.js";
import { liveGraph } from "../components/graph.js";
import { report } from "../components/states.js";
import { startRun } from "../components/talk.js";
import { timeline } from "../components/timeline.js";
import { get, path, send } from "../core/api.js";
import { fill, h, throttled } from "../core/dom.js";
import { follow, readLog } from "../core/follow.js";
import { dollars, duration, tokens, who } from "../core/format.js";
import { go } from "../core/router.js";

/** @param {Api<"RunDetail">} run */
function rerun(run) {
  /** @type {import("../components/form.js").Field[]} */
  const version =
    run.version === null
      ? []
      : [{ name: "version", label: "Version", kind: "number", placeholder: String(run.version), half: true }];
  formDialog({
    title: "Run it again",
    about: "The same prompt, in a new session. It calls its tools again.",
    fields: [{ name: "options.model", label: "Model", placeholder: run.model ?? "As it was", half: true }, ...version],
    verb: "Run again",
    action: async (values) => go(path`/runs/${(await startRun(path`/runs/${run.id}/rerun`, values)).run_id}`),
  });
}

/** @param {Route} route */
export async function runView({ args: [id], signal }) {
  /** @type {Api<"RunDetail">} */
  const run = await get(path`/runs/${id}`);
  const from = path`/runs/${run.id}`;
  const log = await readLog(from, signal);
  const loaded = run.awaited_host || !log.run.started ? log.seq : -1;
  if (!log.setup && !run.parent_id) {
    // A session logs its options once, which may have been before this run.
    const { items } = await get(path`/sessions/${run.session_id}/log`, { limit: 2 });
    log.setup = items.find((/** @type {LogEvent} */ event) => event.type === "configured")?.setup ?? null;
  }
  const [figures, tree] = [h("div", "card"), timeline(log)];
  const graph = liveGraph(log, (child) => go(path`/runs/${child.run.id}`));
  const said = conversation(log, { sessionId: run.session_id, signal });
  const stop = button("Stop", () => send("POST", `${from}/cancel`), { icon: "stop" });

  const drawSlowly = throttled(() => {
    const { started, unfinished, result, usage, cost } = log.run;
    const end = unfinished || !result ? Date.now() / 1000 : result.ts;
    tree.update();
    fill(
      figures,
      facts([
        ["Status", log.seq === loaded ? runBadge(run) : statusBadge(log.open.size ? "waiting" : log.run.status)],
        ["Agent", run.version === null ? who(run) : link(who(run), path`/agents/${run.agent}`)],
        ["Model", log.model || run.model],
        ["Started", time(run.started_at)],
        ["Took", started && duration(end - started.ts)],
        ["Tokens", tokens(usage)],
        ["Cost", dollars(cost)],
        ["Schedule", run.schedule && link(run.schedule, "/schedules")],
        ["Part of", run.parent_id && link("Its parent run", path`/runs/${run.parent_id}`)],
      ]),
    );
  }, 250);
  const clock = setInterval(() => log.run.unfinished && drawSlowly(), 1000);
  signal.addEventListener("abort", () => clearInterval(clock));
  follow(from, log, signal, () => {
    stop.hidden = !log.run.unfinished;
    graph?.update();
    said.update();
    drawSlowly();
  }).catch(report);

  const actions = [
    stop,
    !run.parent_id && button("Run again", () => rerun(run)),
    link("Compare", path`/runs?pick=${run.id}`, "button"),
    link("Open its chat", path`/chat/${run.session_id}`, "button"),
  ];
  const section = (/** @type {string} */ title, /** @type {Content} */ content) =>
    h("section", "stack", h("h2", {}, title), content);
  return h(
    "div",
    "page",
    heading(run.title || "Run", `\`${run.id}\``, actions),
    figures,
    graph && section("Graph", graph.element),
    section("Timeline", h("div", "card flush", tree.element)),
    section("Conversation", said.element),
  );
}
