// Every field of an agent, but for its graph.

import { fill, h } from "../core/dom.js";
import { select } from "./controls.js";
import { clearErrors, fields } from "./form.js";
import { MODES } from "./run-options.js";

/** @import { Field } from "./form.js" */
/** @import { Offer } from "./run-options.js" */

/** What only a model's own loop has a use for. */
const NOT_FOR_GRAPHS = [
  "runner",
  "system_prompt",
  "append_system_prompt",
  "effort",
  "fallback_model",
  "thinking_tokens",
  "max_tokens",
  "context_window",
  "auth",
  "max_turns",
  "agents",
];
const SECRET = "$" + "{secret:NAME}";

const plain = (/** @type {string} */ unset, /** @type {string[]} */ values) => [
  ["", unset],
  ...values.map((value) => [value]),
];

/** @param {Offer} offer @param {boolean} saved @returns {Record<string, Field[]>} */
const sections = (offer, saved) => ({
  "": [
    { name: "name", label: "Name", fixed: saved, help: saved ? "" : "Letters, digits, - and _.", half: true },
    { name: "description", label: "Description", placeholder: "What it is for", half: true },
    {
      name: "system_prompt",
      label: "System prompt",
      kind: "area",
      placeholder: "By default, that of the coding agent",
    },
    {
      name: "model",
      label: "Model",
      suggest: offer.modelNames,
      placeholder: "default",
      help: "A tier, or `provider:id`.",
      half: true,
    },
    {
      name: "runner",
      label: "Runner",
      kind: "select",
      choices: offer.runners.map(([name, title]) => [name === "native" ? "" : name, title]),
      half: true,
    },
  ],
  Permissions: [
    {
      name: "permission_mode",
      label: "Mode",
      kind: "select",
      choices: MODES.map(([mode, title]) => [mode === "default" ? "" : mode, title]),
    },
    {
      name: "permissions.allow",
      label: "Allow",
      kind: "lines",
      placeholder: "Bash(git diff:*)",
      help: "One rule a line.",
      half: true,
    },
    { name: "permissions.ask", label: "Ask", kind: "lines", placeholder: "Edit(src/**)", half: true },
    { name: "permissions.deny", label: "Deny", kind: "lines", placeholder: "Read(.env)", half: true },
    {
      name: "sandbox",
      label: "Sandbox",
      kind: "json",
      placeholder: '{"network": false}',
      help: "`true` confines its commands.",
      half: true,
    },
    { name: "allowed_tools", label: "Offer only these, and run them unasked", kind: "lines", half: true },
    { name: "disallowed_tools", label: "Never offer", kind: "lines", half: true },
  ],
  Limits: [
    { name: "max_turns", label: "Model calls in a run", kind: "number", half: true },
    { name: "max_budget_usd", label: "Dollars a run", kind: "number", half: true },
    { name: "max_daily_usd", label: "Dollars a day", kind: "number", half: true },
    { name: "max_monthly_usd", label: "Dollars a month", kind: "number", half: true },
    { name: "max_subagents", label: "Subagents in a run", kind: "number", placeholder: "100", half: true },
    { name: "max_subagent_depth", label: "Levels of subagents", kind: "number", placeholder: "3", half: true },
  ],
  "Context and output": [
    { name: "append_system_prompt", label: "Added to the system prompt", kind: "area" },
    { name: "memory", label: "Memory namespaces", kind: "lines", help: "One a line.", half: true },
    {
      name: "env",
      label: "Environment of its commands",
      kind: "json",
      placeholder: `{"TOKEN": "${SECRET}"}`,
      half: true,
    },
    { name: "output_schema", label: "JSON Schema of its answer", kind: "json" },
    { name: "mcp_servers", label: "MCP servers", kind: "json", placeholder: '{"tickets": {"url": "https://…"}}' },
    {
      name: "agents",
      label: "Subagents",
      kind: "json",
      placeholder: '{"tester": {"description": "…", "prompt": "…"}}',
    },
    { name: "project_files", label: "Read AGENTS.md and the project's other files", kind: "flag", initially: true },
  ],
  "Model and endpoint": [
    {
      name: "effort",
      label: "Effort",
      kind: "select",
      choices: plain("The model's own", ["low", "medium", "high", "xhigh", "max"]),
      half: true,
    },
    { name: "fallback_model", label: "Fallback model", suggest: offer.modelNames, half: true },
    { name: "thinking_tokens", label: "Tokens of thinking", kind: "number", half: true },
    { name: "max_tokens", label: "Tokens in one reply", kind: "number", half: true },
    { name: "context_window", label: "Context window", kind: "number", half: true },
    { name: "base_url", label: "Base URL", half: true },
    { name: "api_key", label: "API key, as a stored secret", placeholder: SECRET, half: true },
    { name: "headers", label: "Headers", kind: "json", half: true },
    {
      name: "auth",
      label: "How Claude Code logs in",
      kind: "select",
      choices: plain("By default", ["api", "subscription", "inherit"]),
      half: true,
    },
  ],
});

/** No list means the coding tools, and an empty one none.
 * @param {Draft} draft @param {string[]} known @param {() => void} changed */
function toolPicker(draft, known, changed) {
  const boxes = h("div", "row");
  /** @param {string[] | undefined} names */
  const set = (names) => {
    if (names) draft.tools = names;
    else delete draft.tools;
    clearErrors(element);
    changed();
    draw();
  };
  const box = (/** @type {string} */ name) => {
    const has = draft.tools.includes(name);
    const onchange = () =>
      set(has ? draft.tools.filter((/** @type {string} */ other) => other !== name) : [...draft.tools, name]);
    return h("label", "chip", h("input", { type: "checkbox", checked: has, "data-key": name, onchange }), name);
  };
  const add = () => other.value.trim() && set([...new Set([...draft.tools, other.value.trim()])]);
  const other = h("input", {
    "aria-label": "Another tool",
    placeholder: "Another: mcp__NAME",
    onchange: add,
  });
  const draw = () => {
    other.value = "";
    fill(boxes, draft.tools && [[...new Set([...known, ...draft.tools])].map(box), other]);
  };
  const mode = select(
    "",
    [
      ["", "The coding tools"],
      ["some", "Only those that I choose"],
    ],
    draft.tools ? "some" : "",
    (value) => set(value ? [] : undefined),
  );
  mode.id = "tools";
  const element = h(
    "div",
    { class: "field", "data-field": "tools" },
    h("label", { for: mode.id }, "Tools"),
    mode,
    boxes,
  );
  draw();
  return element;
}

/** @param {Draft} draft @param {Offer} offer @param {Api<"ToolInfo">[]} tools @param {boolean} saved @param {() => void} changed */
export function agentForm(draft, offer, tools, saved, changed) {
  const names = [...tools.filter(({ error }) => !error), ...offer.agents.filter(({ name }) => name !== draft.name)].map(
    ({ name }) => name,
  );
  const section = (/** @type {[string, Field[]]} */ [title, all]) => {
    const specs = all.filter(({ name }) => !draft.graph || !NOT_FOR_GRAPHS.includes(name) || name in draft);
    const inputs = fields(specs, draft, changed);
    if (!title) return h("div", "card stack", inputs, !draft.graph && toolPicker(draft, names, changed));
    const open = specs.some(({ name }) => name.split(".")[0] in draft);
    return h("details", { class: "call", open }, h("summary", {}, h("strong", {}, title)), h("div", "inside", inputs));
  };
  return h("div", "stack", Object.entries(sections(offer, saved)).map(section));
}
