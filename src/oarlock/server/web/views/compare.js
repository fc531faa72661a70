// Two runs side by side: what differs in their options, their figures and their answers.

import { code, diff } from "../components/code.js";
import { facts, heading, link, statusBadge, time } from "../components/controls.js";
import { markdown } from "../components/markdown.js";
import { callout } from "../components/states.js";
import { table } from "../components/table.js";
import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { asText, dollars, duration, tokens, who } from "../core/format.js";

/** @param {string} label @param {Api<"RunDetail">} run */
function side(label, run) {
  const calls = [...Map.groupBy(run.tool_calls, String)].map(([name, all]) => `${name} ×${all.length}`);
  return h(
    "section",
    "card stack",
    h("h2", {}, `${label}: `, link(run.title || run.id, path`/runs/${run.id}`)),
    facts([
      ["Status", statusBadge(run.status)],
      ["Agent", who(run)],
      ["Model", run.model],
      ["Started", time(run.started_at)],
      ["Took", run.ended_at !== null && duration(run.ended_at - run.started_at)],
      ["Steps", String(run.steps)],
      ["Tokens", tokens(run)],
      ["Cost", dollars(run.cost_usd)],
      ["Tools", calls.join(", ")],
    ]),
    h("h3", {}, "Answer"),
    run.error && callout("bad", run.error.message),
    run.output === null ? markdown(run.text) : code(asText(run.output)),
  );
}

/** @param {Route} route */
export async function compareView({ args: [one, other] }) {
  /** @type {Api<"Comparison">} */
  const { first, second, changes, diff: answers } = await get(path`/runs/${one}/compare/${other}`);
  const value = (/** @type {unknown} */ given) => h("span", "plain mono", given === null ? "not set" : asText(given));
  /** @type {import("../components/table.js").Column<[string, unknown[]]>[]} */
  const columns = [
    ["Option", ([name]) => name, "main"],
    ["First", ([, values]) => value(values[0])],
    ["Second", ([, values]) => value(values[1])],
  ];
  const differing = Object.entries(changes);
  return h(
    "div",
    "page",
    heading("Two runs", "", link("Swap them", path`/runs/${other}/compare/${one}`, "button")),
    h("div", "columns", side("First", first), side("Second", second)),
    h("h2", {}, "Options that differ"),
    differing.length
      ? table(columns, differing)
      : h("p", "muted", "None: they had the same options and the same prompt."),
    h("h2", {}, "From the first answer to the second"),
    answers ? diff(answers, false) : h("p", "muted", "The answers are the same."),
  );
}
