// What a first visit needs: a key for a model, or word of the other ways to have one.

import { all, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { reload } from "../core/router.js";
import { fields, form, submit } from "./form.js";
import { prose, toast } from "./states.js";

/** @type {import("./form.js").Field[]} */
export const KEY_FIELDS = [
  {
    name: "name",
    label: "Provider",
    kind: "select",
    half: true,
    choices: [
      ["ANTHROPIC_API_KEY", "Anthropic"],
      ["OPENAI_API_KEY", "OpenAI"],
      ["OPENROUTER_API_KEY", "OpenRouter"],
    ],
  },
  { name: "value", label: "API key", kind: "password", required: true, half: true },
];

/** @param {Draft} values */
export async function saveKey({ name, value }) {
  await send("PUT", path`/secrets/${name}`, { value: value.trim() });
  toast("The key is stored.");
  reload();
}

/** Nothing, once the default model can be used. @param {Api<"ModelInfo">[]} [known] */
export async function firstKey(known) {
  // The models page says what is wrong with a config.toml that cannot be read.
  const models = known ?? (await all("/models").catch(() => null));
  if (!models || models.some((model) => model.tiers.includes("default") && !model.problem)) return null;
  const values = { name: "ANTHROPIC_API_KEY" };
  const others =
    "Or set `ANTHROPIC_API_KEY`, `OPENAI_API_KEY` or `OPENROUTER_API_KEY`, and start the server again. " +
    "No key is needed for a local model such as `ollama:qwen3`, or for an installed agent that is logged in.";
  return h(
    "section",
    "card stack welcome",
    h("h2", {}, "Set a key to get started"),
    h("p", "muted", "Agents need a model. The key is stored encrypted on the server, and no route gives it back."),
    form(() => saveKey(values), fields(KEY_FIELDS, values), h("div", "row", submit("Save the key"))),
    h("p", "help", prose(others)),
  );
}
