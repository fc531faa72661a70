// The kinds of node that a graph can have, and the fields of each.

/** @import { Field } from "./form.js" */

/** What can be added, as it starts out. @type {Record<string, [import("./icons.js").Icon, () => Draft]>} */
export const NEW_NODES = {
  Agent: ["agent", () => ({ agent: "summarizer" })],
  Tool: ["tool", () => ({ tool: "" })],
  Command: ["execute", () => ({ command: "" })],
  Question: ["ask", () => ({ question: "" })],
  Gate: ["gate", () => ({ gate: { person: "Go on with this?" } })],
};

/** How a gate can decide, with what it starts out as. @type {Record<string, [string, string | boolean]>} */
export const CHECKS = {
  person: ["A person", "Go on with this?"],
  command: ["A command", ""],
  pass_phrase: ["An agent, by a phrase", "APPROVED"],
  verdict: ["An agent, in JSON", true],
};

/** @param {Draft} node @returns {string} one of CHECKS for a gate, and otherwise the field that says what it does */
export function kindOf(node) {
  const kinds = node.gate ? Object.keys(CHECKS) : ["tool", "command", "question", "agent"];
  return kinds.find((kind) => kind in (node.gate ?? node)) ?? kinds[0];
}

/** @param {Draft} node @param {string} kind @param {{agents: string[], tools: string[], nodes: string[]}} names @returns {Field[]} */
export function fieldsFor(node, kind, names) {
  const choices = (/** @type {string} */ unset, /** @type {string[]} */ values) => [
    ["", unset],
    ...values.map((value) => [value]),
  ];
  /** @type {Record<string, Field[]>} */
  const own = {
    agent: [{ name: "agent", label: "Agent", suggest: names.agents, required: true }],
    tool: [{ name: "tool", label: "Tool", suggest: names.tools, required: true }],
    command: [
      {
        name: node.gate ? "gate.command" : "command",
        label: "Command",
        kind: "code",
        help: "The input is on its stdin.",
        required: true,
      },
    ],
    question: [
      { name: "question", label: "Question", required: true },
      { name: "options", label: "Options", kind: "lines", help: "One a line. With none, the answer is free text." },
      { name: "multiple", label: "Several may be chosen", kind: "flag" },
      { name: "default", label: "Answer after the timeout" },
    ],
    person: [{ name: "gate.person", label: "Question", required: true }],
    pass_phrase: [{ name: "gate.pass_phrase", label: "Phrase that passes", required: true }],
    verdict: [
      {
        name: "gate.verdict",
        label: "Field that decides",
        kind: "json",
        help: "`true` for `passed`, or a name in quotes.",
      },
    ],
  };
  const asks = kind === "question" || kind === "person";
  const retries = node.gate?.on_fail === "retry";
  /** @type {(Field[] | Field | false | undefined)[]} */
  const all = [
    (kind === "pass_phrase" || kind === "verdict") && own.agent,
    own[kind],
    node.gate && {
      name: "gate.on_fail",
      label: "If it does not pass",
      kind: "select",
      choices: [
        ["", "Stop the run"],
        ["continue", "Go on"],
        ["retry", "Send the work back"],
      ],
    },
    retries && { name: "gate.max_retries", label: "At most", kind: "number", placeholder: "2", half: true },
    retries && {
      name: "gate.producer",
      label: "Back to",
      kind: "select",
      choices: choices("The nearest", names.nodes),
      half: true,
    },
    kind === "tool"
      ? { name: "input", label: "Arguments", kind: "json", placeholder: '{"path": "{{ input }}"}' }
      : {
          name: "input",
          label: "Input",
          kind: "code",
          placeholder: "{{ input }}",
          help: "A template, with `input`, `run.input` and `nodes.ID.output`.",
        },
    {
      name: "join",
      label: "Several inputs are",
      kind: "select",
      choices: [
        ["", "Joined as text"],
        ["list", "A list"],
      ],
      half: true,
    },
    !node.gate && { name: "map", label: "Once for each of", placeholder: "input | lines", half: true },
    (asks || kind === "command") && { name: "timeout", label: "Timeout, seconds", kind: "number", half: true },
    !asks && { name: "retry", label: "Retries after an error", kind: "number", placeholder: "0", half: true },
    !asks && { name: "worktree", label: "Work in a git worktree", kind: "flag" },
  ];
  return all.flat().flatMap((field) => field || []);
}
