// The stored secrets. They can be set and deleted, and never read.

import { button, heading, time } from "../components/controls.js";
import { confirmDelete, formDialog } from "../components/dialog.js";
import { empty, toast } from "../components/states.js";
import { table } from "../components/table.js";
import { all, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { reload } from "../core/router.js";

const reference = (/** @type {string} */ name) => `\${secret:${name}}`;

/** @param {string} [known] */
function set(known) {
  formDialog({
    title: known ? `Replace ${known}` : "New secret",
    fields: [
      { name: "name", label: "Name", placeholder: "GITHUB_TOKEN", required: true, fixed: Boolean(known) },
      // Of several lines, as a private key is.
      { name: "value", label: "Value", kind: "secret", required: true },
    ],
    values: { name: known },
    verb: "Save",
    action: async ({ name, value }) => {
      await send("PUT", path`/secrets/${name}`, { value: value.trim() });
      toast(`${name} is stored.`);
      reload();
    },
  });
}

/** @param {string} name */
const remove = (name) =>
  confirmDelete(name, "A run that needs it will not start.", () => send("DELETE", path`/secrets/${name}`).then(reload));

/** @type {import("../components/table.js").Column<Api<"SecretInfo">>[]} */
const COLUMNS = [
  ["Name", ({ name }) => name, "main"],
  ["An agent names it as", ({ name }) => h("code", {}, reference(name))],
  ["Set", ({ updated_at }) => time(updated_at), "number"],
  [
    "Actions",
    ({ name }) => [button("Replace", () => set(name)), button("Delete", () => remove(name), { class: "quiet bad" })],
    "actions",
  ],
];

export async function secretsView() {
  const secrets = await all("/secrets");
  const advice = `Store a token here, and name it in an agent's settings as \`${reference("NAME")}\`.`;
  return h(
    "div",
    "page",
    heading(
      "Secrets",
      "They are stored encrypted, and kept out of the log and of the model's sight.",
      button("New secret", () => set(), { class: "primary", icon: "plus" }),
    ),
    secrets.length ? table(COLUMNS, secrets) : empty("No secrets yet", advice),
  );
}
