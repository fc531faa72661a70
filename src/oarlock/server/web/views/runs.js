// The list of runs, with filters, a search, and a way to pick two.

import { button, heading, link, runBadge, STATUS_NAMES, searchBox, select, time } from "../components/controls.js";
import { empty, report } from "../components/states.js";
import { pagedList, table } from "../components/table.js";
import { all, path } from "../core/api.js";
import { h, throttled } from "../core/dom.js";
import { dollars, duration, tokens, who } from "../core/format.js";
import { live } from "../core/live.js";
import { go, remember } from "../core/router.js";

/** @param {Route} route */
export async function runsView({ query, signal }) {
  const filters = Object.fromEntries(
    ["search", "agent", "status", "schedule"].map((name) => [name, query.get(name) ?? ""]),
  );
  let picked = query.getAll("pick");
  const compare = button("Compare two", () => go(path`/runs/${picked[0]}/compare/${picked[1]}`));
  compare.title = "Tick two runs first";
  compare.disabled = true;

  /** @param {Api<"RunInfo">} run */
  function tick(run) {
    const onchange = () => {
      picked = box.checked ? [...picked.slice(-1), run.id] : picked.filter((id) => id !== run.id);
      for (const other of list.element.querySelectorAll("input")) other.checked = picked.includes(other.value);
      compare.disabled = picked.length !== 2;
    };
    const about = { "aria-label": `Compare ${run.title || run.id}`, "data-key": run.id, value: run.id };
    const box = h("input", { type: "checkbox", ...about, checked: picked.includes(run.id), onchange });
    return box;
  }

  /** @param {Api<"RunInfo">[]} runs */
  function draw(runs) {
    if (!runs.length && Object.values(filters).some(Boolean)) {
      const advice = "A search looks at the first 80 characters of the prompt, the agent's name and the id.";
      return empty(
        "No run matches",
        advice,
        button("Clear the filters", () => go("/runs")),
      );
    }
    if (!runs.length) {
      return empty(
        "No runs yet",
        "Runs from this page, the command line and your own code are all listed here.",
        link("Start a chat", "/chat", "button"),
      );
    }
    /** @type {import("../components/table.js").Column<Api<"RunInfo">>[]} */
    const columns = [
      ["Compare", tick, "pick"],
      ["Prompt", (run) => link(run.title || run.id, path`/runs/${run.id}`), "main"],
      ["Status", (run) => runBadge(run)],
      ["Agent", who],
      ["Started", (run) => time(run.started_at), "number"],
      ["Took", (run) => run.ended_at !== null && duration(run.ended_at - run.started_at), "number minor"],
      ["Tokens", (run) => run.input_tokens > 0 && tokens(run), "number minor"],
      ["Cost", (run) => !["running", "queued"].includes(run.status) && dollars(run.cost_usd), "number"],
    ];
    return table(columns, runs);
  }

  const list = pagedList(() => ["/runs", filters], draw);
  const refresh = throttled(() => list.refresh().catch(report), 150);
  const setter = (/** @type {string} */ name) => (/** @type {string} */ value) => {
    filters[name] = value;
    remember(filters);
    refresh();
  };
  const [agents] = await Promise.all([all("/agents"), list.refresh()]);
  live.on("changes", signal, () => list.refresh().catch(() => {}));
  const controls = [
    searchBox("Search runs", filters.search, setter("search")),
    select("Agent", [["", "Any agent"], ...agents.map(({ name }) => [name])], filters.agent, setter("agent")),
    select("Status", [["", "Any status"], ...STATUS_NAMES], filters.status, setter("status")),
    filters.schedule && select("Schedule", [["", "Any schedule"]], filters.schedule, setter("schedule")),
  ];
  return h("div", "page", heading("Runs", "", compare), h("div", "row filters", controls), list.element);
}
