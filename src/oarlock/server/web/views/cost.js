// What was spent, by day, agent and model.

import { dayChart } from "../components/chart.js";
import { facts, heading, link, segments } from "../components/controls.js";
import { callout, empty, prose } from "../components/states.js";
import { table } from "../components/table.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, dollars, plural, tokens } from "../core/format.js";
import { reload, remember } from "../core/router.js";

const CHOICES = {
  days: [
    ["30", "30 days"],
    ["7", "7 days"],
    ["90", "90 days"],
  ],
  by: [
    ["agent", "By agent"],
    ["model", "By model"],
  ],
  measure: [
    ["dollars", "Dollars"],
    ["tokens", "Tokens"],
  ],
};

/** @param {Api<"CostRow">} row */
const nameOf = ({ agent, model, day }) =>
  agent === "" ? "No saved agent" : model === "" ? "Unnamed model" : (agent ?? model ?? day ?? "");

/** @param {Api<"CostRow">} row */
const costOf = (row) =>
  row.unpriced_calls && row.nanodollars ? `${dollars(row.nanodollars / 1e9)}+` : dollars(row.cost_usd);

/** @param {string} title @param {Api<"CostRow">[]} rows */
function breakdown(title, rows) {
  const most = Math.max(1, ...rows.map(({ nanodollars }) => nanodollars));
  const bar = (/** @type {Api<"CostRow">} */ row) =>
    h("span", { class: "meter", "--size": `${(100 * row.nanodollars) / most}%` });
  /** @type {import("../components/table.js").Column<Api<"CostRow">>[]} */
  const columns = [
    [title, (row) => [nameOf(row), bar(row)], "main"],
    ["Calls", (row) => count(row.calls), "number minor"],
    ["Tokens", tokens, "number"],
    ["Cost", costOf, "number"],
  ];
  return table(columns, rows);
}

/** @param {Route} route */
export async function costView({ query }) {
  const pick = (/** @type {[string, string[][]]} */ [name, choices]) => [
    name,
    (choices.find(([value]) => value === query.get(name)) ?? choices[0])[0],
  ];
  const chosen = Object.fromEntries(Object.entries(CHOICES).map(pick));
  const length = Number(chosen.days);
  const days = Array.from({ length }, (_, at) =>
    new Date(Date.now() - (length - 1 - at) * 86_400_000).toISOString().slice(0, 10),
  );
  /** @type {Api<"CostReport">[]} */
  const [chart, agents, models, daily] = await Promise.all(
    [`day,${chosen.by}`, "agent", "model", "day"].map((by) => get("/cost", { by, since: days[0] })),
  );
  const controls = Object.entries(CHOICES).map(([name, choices]) =>
    segments(
      name,
      name === "days" ? choices.toSorted(([a], [b]) => Number(a) - Number(b)) : choices,
      chosen[name],
      (value) => {
        remember({ ...chosen, [name]: value });
        reload();
      },
    ),
  );
  const top = [heading("Cost", "Whole days, in UTC."), h("div", "row", controls)];
  const { total } = chart;
  if (!total.calls) {
    return h(
      "div",
      "page",
      top,
      empty(
        "Nothing was spent in this time",
        "Each model call is counted here as it ends.",
        link("Start a chat", "/chat", "button"),
      ),
    );
  }
  const inDollars = chosen.measure === "dollars";
  const points = chart.items.map((row) => ({
    day: String(row.day),
    series: nameOf(row),
    value: inDollars ? row.nanodollars / 1e9 : row.input_tokens + row.output_tokens,
  }));
  const dearest = (/** @type {Api<"CostReport">} */ { items }) =>
    items.toSorted((a, b) => b.nanodollars - a.nanodollars);
  const today = daily.items.find(({ day }) => day === days.at(-1));
  const unpriced = `The dollars leave out ${plural(total.unpriced_calls, "call")} to models with no known price. Give them one in \`config.toml\`.`;
  return h(
    "div",
    "page",
    top,
    h(
      "div",
      "card figures",
      facts([
        ["Total", costOf(total)],
        ["Today", today ? costOf(today) : dollars(0)],
        ["Model calls", count(total.calls)],
        ["Tokens", tokens(total)],
      ]),
    ),
    total.unpriced_calls > 0 && callout("warn", prose(unpriced)),
    dayChart(days, points, inDollars ? dollars : count),
    h("div", "columns", breakdown("Agent", dearest(agents)), breakdown("Model", dearest(models))),
    breakdown("Day", daily.items.toReversed()),
  );
}
