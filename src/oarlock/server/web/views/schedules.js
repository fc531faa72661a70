// The agents that run by the clock.

import { badge, button, heading, link, menu, time } from "../components/controls.js";
import { confirmDelete, formDialog } from "../components/dialog.js";
import { empty } from "../components/states.js";
import { pagedList, table } from "../components/table.js";
import { startRun } from "../components/talk.js";
import { all, path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { live } from "../core/live.js";
import { go, reload } from "../core/router.js";

/** @param {Api<"Schedule">} [known] */
async function edit(known) {
  const agents = (await all("/agents")).map(({ name }) => [name]);
  const initial = {
    agent: agents[0][0],
    timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
    missed: "once",
    overlap: "skip",
  };
  /** @type {import("../components/form.js").Field[]} */
  const fields = [
    { name: "name", label: "Name", required: true, fixed: Boolean(known), half: true },
    { name: "agent", label: "Agent", kind: "select", choices: agents, half: true },
    { name: "input", label: "Input", kind: "area", required: true },
    {
      name: "cron",
      label: "When",
      placeholder: "0 7 * * 1-5",
      help: "Minute, hour, day, month and weekday; or `@daily`.",
      required: true,
      half: true,
    },
    { name: "timezone", label: "Time zone", suggest: Intl.supportedValuesOf("timeZone"), half: true },
    {
      name: "missed",
      label: "Missed times",
      kind: "select",
      choices: [
        ["once", "Make up with one run"],
        ["skip", "Skip"],
      ],
      half: true,
    },
    {
      name: "overlap",
      label: "If the last run is still going",
      kind: "select",
      choices: [
        ["skip", "Skip"],
        ["allow", "Start another"],
      ],
      half: true,
    },
    { name: "cwd", label: "Folder on the server", placeholder: "The server's own" },
  ];
  const action = (/** @type {Draft} */ values) => {
    const body = Object.fromEntries(fields.map(({ name }) => [name, values[name]]));
    return send("POST", "/schedules", { ...body, replace: Boolean(known) }).then(reload);
  };
  formDialog({
    title: known ? `Edit ${known.name}` : "New schedule",
    fields,
    values: { ...(known ?? initial) },
    verb: "Save",
    action,
  });
}

/** @param {Api<"Schedule">} schedule */
function actionsFor(schedule) {
  const { name, next_at } = schedule;
  const at = path`/schedules/${name}`;
  return [
    button("Run now", async () => go(path`/runs/${(await startRun(`${at}/fire`)).run_id}`)),
    button(next_at ? "Pause" : "Resume", () => send("POST", `${at}/${next_at ? "pause" : "resume"}`).then(reload)),
    menu(
      `More for ${name}`,
      button("Edit", () => edit(schedule)),
      link("Its runs", path`/runs?schedule=${name}`),
      button("Delete", () => confirmDelete(name, "Its runs stay.", () => send("DELETE", at).then(reload)), {
        class: "bad",
      }),
    ),
  ];
}

/** @type {import("../components/table.js").Column<Api<"Schedule">>[]} */
const COLUMNS = [
  [
    "Name",
    ({ name, input, note }) => [name, h("p", "help clamped", input.slice(0, 200)), note && h("p", "help", note)],
    "main",
  ],
  ["Agent", ({ agent }) => link(agent, path`/agents/${agent}`)],
  ["When", ({ cron, timezone }) => [h("code", {}, cron), " ", h("span", "muted", timezone)]],
  ["Next", ({ next_at }) => (next_at ? time(next_at) : badge("Paused", "warn"))],
  ["Last", ({ last_run_id }) => last_run_id && link("Last run", path`/runs/${last_run_id}`)],
  ["Actions", actionsFor, "actions"],
];

/** @param {Route} route */
export async function schedulesView({ signal }) {
  const list = pagedList(
    () => ["/schedules", {}],
    (/** @type {Api<"Schedule">[]} */ schedules) =>
      schedules.length
        ? table(COLUMNS, schedules)
        : empty(
            "No schedules yet",
            "Have an agent run every night, and find its questions in the inbox in the morning.",
          ),
  );
  await list.refresh();
  live.on("changes", signal, () => list.refresh().catch(() => {}));
  const add = button("New schedule", () => edit(), { class: "primary", icon: "plus" });
  return h("div", "page", heading("Schedules", "They fire for as long as a server is running.", add), list.element);
}
