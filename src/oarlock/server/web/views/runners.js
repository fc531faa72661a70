// What can drive a run, and which of those are installed.

import { badge, button, copyButton, heading, link } from "../components/controls.js";
import { table } from "../components/table.js";
import { all, path, send } from "../core/api.js";
import { fill, h } from "../core/dom.js";

/** @param {Api<"RunnerInfo">} runner */
function stateOf({ found, logged_in, problem }) {
  if (!found) return badge("Not installed");
  return problem
    ? badge("Has a problem", "bad")
    : logged_in === false
      ? badge("Not logged in", "warn")
      : badge(logged_in ? "Logged in" : "Found", "good");
}

/** @param {Api<"RunnerInfo">} runner */
function details({ found, install, problem, path: program, version, protocol }) {
  if (!found && install)
    return h(
      "span",
      "row nowrap",
      h("code", {}, install),
      copyButton("Copy the command", () => install),
    );
  return h("span", "muted", problem ?? [protocol, version, program].filter(Boolean).join(" · "));
}

export async function runnersView() {
  const list = h("div");
  /** @type {import("../components/table.js").Column<Api<"RunnerInfo">>[]} */
  const columns = [
    ["Runner", ({ title, name }) => [title, " ", h("code", {}, name)], "main"],
    ["State", stateOf],
    ["Details", details],
    [
      "Actions",
      ({ found, name }) =>
        found &&
        (name === "graph"
          ? link("New graph", "/new-agent?graph=1", "button")
          : link("Chat", path`/chat?runner=${name}`, "button")),
      "actions",
    ],
  ];
  const draw = (/** @type {Api<"RunnerInfo">[]} */ runners) =>
    fill(
      list,
      table(
        columns,
        runners.toSorted((a, b) => Number(b.found) - Number(a.found)),
      ),
    );
  draw(await all("/runners"));
  const probe = button("Check versions and logins", async () => draw((await send("POST", "/runners/probe")).items));
  probe.title = "This starts each installed agent for a moment";
  return h(
    "div",
    "page",
    heading("Runners", "What drives a run: Oarlock's own loop, or an agent that is installed on the server.", probe),
    list,
  );
}
