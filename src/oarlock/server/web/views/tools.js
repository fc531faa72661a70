// The tool registry. A tool can be tried by itself, or given to a new agent.

import { code } from "../components/code.js";
import { badge, button, folded, heading, link, searchBox } from "../components/controls.js";
import { formDialog } from "../components/dialog.js";
import { callout, empty } from "../components/states.js";
import { startRun } from "../components/talk.js";
import { all, path } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { asText } from "../core/format.js";
import { go, remember } from "../core/router.js";

const SOURCES = {
  builtin: "built in",
  registered: "registered",
  file: "file",
  entry_point: "package",
  mcp: "MCP server",
};

/** As a graph of one node, so that the call is judged and logged like a model's. @param {Api<"ToolInfo">} tool */
function tryOut({ name, input_schema }) {
  const { properties = {}, required = [] } = /** @type {Draft} */ (input_schema);
  const names = Object.keys(properties);
  /** @type {import("../components/form.js").Field[]} */
  const fields = names.map((label, at) => {
    const { type, description, anyOf = [] } = properties[label];
    const isText = type === "string" || anyOf[0]?.type === "string";
    const help = [description, !isText && "In JSON."].filter(Boolean).join(" ");
    return { name: String(at), label, kind: isText ? "code" : "json", help, required: required.includes(label) };
  });
  const action = async (/** @type {Draft} */ values) => {
    const given = Object.entries(values).map(([at, value]) => [names[Number(at)], value]);
    // What looks like a template goes by way of the run's input, which is only ever data.
    const input = given.map(([key, value]) => [
      key,
      /\{[{%#]/.test(JSON.stringify(value)) ? `{{ (run.input | fromjson)[${JSON.stringify(key)}] }}` : value,
    ]);
    const graph = { nodes: [{ id: "call", tool: name, input: Object.fromEntries(input) }] };
    const { run_id } = await startRun("/runs", { agent: { graph }, input: JSON.stringify(Object.fromEntries(given)) });
    go(path`/runs/${run_id}`);
  };
  formDialog({
    title: `Try ${name}`,
    about: "This really calls it, in the server's folder and under the usual rules.",
    fields,
    verb: "Call it",
    action,
  });
}

/** @param {Api<"ToolInfo">} tool */
function row(tool) {
  const marks = [
    tool.error ? badge("broken", "bad") : tool.read_only && badge("read-only", "good"),
    badge(SOURCES[tool.source]),
  ];
  const actions = [
    tool.source !== "mcp" && button("Try it", () => tryOut(tool), { icon: "play" }),
    link("New agent with it", path`/new-agent?tool=${tool.name}`, "button"),
  ];
  const inside = () => [
    h("p", "plain", tool.description),
    h("p", "help mono", tool.origin),
    tool.error ? callout("bad", tool.error) : [h("div", "row", actions), code(asText(tool.input_schema))],
  ];
  return folded(
    [h("strong", {}, tool.name), h("span", "about", tool.error ?? tool.description), marks],
    inside,
    "call",
  );
}

/** @param {Route} route */
export async function toolsView({ query }) {
  /** @type {Api<"ToolInfo">[]} */
  const tools = await all("/tools");
  const list = h("div", "stack tight tool-list");
  const draw = (/** @type {string} */ search) => {
    const found = tools.filter(({ name, description }) =>
      `${name} ${description}`.toLowerCase().includes(search.trim().toLowerCase()),
    );
    fill(list, found.length ? found.map(row) : empty("No tool matches", "Try a shorter word."));
  };
  draw(query.get("search") ?? "");
  const search = searchBox("Search tools", query.get("search") ?? "", (search) => {
    remember({ search });
    draw(search);
  });
  const about =
    "To add one, put a Python file with `@tool` functions in `OARLOCK_HOME/tools`, or a server in `mcp.json`.";
  return h("div", "page", heading("Tools", about), h("div", "row filters", search), list);
}
