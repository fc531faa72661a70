// A saved agent as a file, and its history.

import { all, get, path, saveAs, send } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { reload } from "../core/router.js";
import { code, diff } from "./code.js";
import { badge, button, copyButton, folded, link, segments, time } from "./controls.js";
import { callout, empty, messageOf, report, toast } from "./states.js";

/** @param {Api<"AgentSpec">} agent */
export async function agentFile({ name, version }) {
  const shown = code("", "whole");
  let format = "";
  const show = async (/** @type {string} */ wanted) => {
    shown.textContent = (await get(path`/agents/${name}@${Number(version)}/export`, { format: wanted })).text;
    format = wanted;
  };
  await show("yaml");
  const formats = segments(
    "Format",
    [
      ["yaml", "YAML"],
      ["json", "JSON"],
      ["md", "Markdown"],
    ],
    format,
    (wanted) => show(wanted).catch(report),
  );
  const text = () => shown.textContent ?? "";
  return h(
    "div",
    "stack",
    h(
      "div",
      "row",
      formats,
      h("span", "grow"),
      copyButton("Copy the file", text),
      button("Download", () => saveAs(`${name}.${format}`, text())),
    ),
    shown,
  );
}

/** @param {Api<"AgentSpec">} agent */
export async function versionHistory({ name, version: latest }) {
  /** @type {Api<"AgentVersion">[]} */
  const versions = await all(path`/agents/${name}/versions`);
  if (!versions.length) return empty("No versions yet", "Each save makes one, and a run records the one that it used.");

  const row = (/** @type {Api<"AgentVersion">} */ { version, saved_at }, /** @type {number} */ at) => {
    const reference = `${name}@${version}`;
    const restore = async () => {
      toast(`Version ${version} is back, as version ${(await send("PATCH", path`/agents/${reference}`)).version}.`);
      reload();
    };
    const inside = () => {
      const change = h("div", {}, h("span", "spinner"));
      const from = at
        ? path`/agents/${name}@${versions[at - 1].version}/diff/${reference}`
        : path`/agents/${reference}/export`;
      get(from).then(
        ({ text }) => fill(change, at ? (text ? diff(text, false) : h("p", "muted", "Nothing changed.")) : code(text)),
        (error) => fill(change, callout("bad", messageOf(error))),
      );
      return [
        change,
        h(
          "div",
          "row",
          version !== latest && button("Bring this version back", restore),
          link("Its runs", path`/runs?agent=${reference}`, "button quiet"),
        ),
      ];
    };
    const element = folded(
      [
        h("strong", {}, `Version ${version}`),
        h("span", "about", time(saved_at)),
        version === latest && badge("current", "good"),
      ],
      inside,
      "call",
    );
    element.open = version === latest;
    return element;
  };
  return h("div", "stack tight", versions.map(row).reverse());
}
