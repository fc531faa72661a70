// The models of the tiers and of the config, and the state of the install.

import { badge, button, heading, link } from "../components/controls.js";
import { formDialog } from "../components/dialog.js";
import { firstKey, KEY_FIELDS, saveKey } from "../components/first-key.js";
import { prose } from "../components/states.js";
import { table } from "../components/table.js";
import { all, path } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { count, dollars } from "../core/format.js";

/** @type {import("../components/table.js").Column<Api<"ModelInfo">>[]} */
const MODELS = [
  [
    "Model",
    ({ name, tiers }) =>
      h(
        "span",
        "row",
        name,
        tiers.map((tier) => badge(tier, "busy")),
      ),
    "main",
  ],
  [
    "State",
    ({ problem }) =>
      problem
        ? h("span", { title: problem }, badge(/_API_KEY/.test(problem) ? "No key" : problem))
        : badge("Ready", "good"),
  ],
  ["Input", ({ input_usd }) => `${dollars(input_usd)} in`, "number"],
  ["Output", ({ output_usd }) => `${dollars(output_usd)} out`, "number"],
  ["Context", ({ context_window }) => context_window !== null && count(context_window), "number minor"],
  ["Actions", ({ name, problem }) => !problem && link("Chat", path`/chat?model=${name}`, "button"), "actions"],
];
/** @type {import("../components/table.js").Column<Api<"Finding">>[]} */
const FINDINGS = [
  ["Subject", ({ subject }) => subject, "main"],
  ["State", ({ status }) => badge(status, { ok: "good", absent: "", problem: "bad" }[status])],
  ["Finding", ({ text }) => prose(text)],
];

export async function modelsView() {
  const models = await all("/models");
  const findings = h("div");
  const about = "A key in the server's environment comes before one that is stored here.";
  const setKey = () =>
    formDialog({
      title: "Set a key",
      about,
      fields: KEY_FIELDS,
      values: { name: "ANTHROPIC_API_KEY" },
      verb: "Save the key",
      action: saveKey,
    });
  const check = button("Check the install", async () => fill(findings, table(FINDINGS, await all("/doctor"))));
  return h(
    "div",
    "page",
    heading(
      "Models",
      "Prices are for a million tokens. Any other `provider:id` works too.",
      check,
      button("Set a key", setKey, { class: "primary" }),
    ),
    findings,
    await firstKey(models),
    table(MODELS, models),
  );
}
