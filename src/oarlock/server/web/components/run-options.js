// The options that a person picks for a run: what drives it, on which model, and how much it may do unasked.

import { all } from "../core/api.js";

export const MODES = [
  ["default", "Ask before edits and commands"],
  ["acceptEdits", "Edit freely, ask before commands"],
  ["plan", "Plan only, change nothing"],
  ["dontAsk", "Deny what would be asked"],
  ["bypassPermissions", "Never ask"],
];

/** What this install offers. A list that cannot be read is empty here, and its own page says why. */
export async function offered() {
  /** @type {[Api<"AgentSpec">[], Api<"RunnerInfo">[], Api<"ModelInfo">[]]} */
  const [agents, runners, models] = await Promise.all([
    all("/agents"),
    all("/runners").catch(() => []),
    all("/models").catch(() => []),
  ]);
  return {
    agents,
    models,
    modelNames: ["fast", "default", "reasoning", ...models.flatMap(({ name, problem }) => (problem ? [] : name))],
    runners: runners.filter(({ found, name }) => found && name !== "graph").map(({ name, title }) => [name, title]),
  };
}

/** @typedef {Awaited<ReturnType<typeof offered>>} Offer */

/** @param {Offer} offer @param {string} unset what it means to leave one out @returns {import("./form.js").Field[]} */
export const runOptions = ({ runners, modelNames }, unset) => [
  { name: "runner", label: "Runner", kind: "select", choices: [["", unset], ...runners], half: true },
  { name: "model", label: "Model", suggest: modelNames, placeholder: unset, half: true },
  { name: "permission_mode", label: "Permissions", kind: "select", choices: [["", unset], ...MODES], half: true },
];
