// A tool call, or a node of a graph, as a card that unfolds: its input, live output, diff, result and subagent.

import { path } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { dollars, duration, revealed, who, withoutEscapes } from "../core/format.js";
import { argumentsOf, code, diff, diffLines } from "./code.js";
import { badge, link, statusBadge } from "./controls.js";
import { fileChip } from "./file.js";
import { icon } from "./icons.js";

/** @import { Call, Child, Transcript } from "../core/fold.js" */
/** @import { Entry, Scene } from "./entries.js" */

/** Of a command that is still running. */
const LIVE_CHARS = 20_000;
/** A longer diff stays folded. */
const OPEN_DIFF_LINES = 40;

/** It is open while `attention` says so, until a person has opened or closed it.
 * @param {() => Content} head @param {() => Entry} body @param {() => boolean} attention @returns {Entry} */
function card(head, body, attention) {
  let touched = false;
  /** @type {Entry | null} */
  let inside = null;
  const summary = h("summary", {
    onclick: () => {
      touched = true;
    },
  });
  const draw = () => {
    if (!element.open) return;
    inside ??= body();
    if (!inside.element.parentNode) element.append(inside.element);
    inside.update?.();
  };
  const element = h("details", { class: "call", ontoggle: draw }, summary);
  const update = () => {
    fill(summary, head());
    if (!touched) element.open = attention();
    draw();
  };
  return { element, update };
}

/** @param {Transcript} child @param {Scene} scene @returns {Entry} */
function nested(child, scene) {
  const inner = scene.nest(child);
  const open = link("Open this run", path`/runs/${child.run.id}`, "small");
  return { element: h("div", "nested", inner.element, open), update: inner.update };
}

/** @param {Call} item @param {Transcript} log */
function stateOf({ call, started, result, child }, log) {
  const asks = [...log.open.values()].some(({ request }) => request.call_id === call.id) || Boolean(child?.open.size);
  if (!result)
    return asks
      ? statusBadge("waiting")
      : started && h("span", { class: "spinner", role: "img", "aria-label": "Running" });
  if (result.is_error) return badge(started ? "Failed" : "Not run", "bad");
  const lines = diffLines(result.diff ?? "");
  const many = (/** @type {string} */ wanted) => lines.filter(({ kind }) => kind === wanted).length;
  if (result.diff) return [h("span", "plus", `+${many("added")}`), h("span", "minus", `−${many("removed")}`)];
  return started && h("span", "muted", duration(result.ts - started.ts));
}

/** @param {unknown} todos */
function todoList(todos) {
  const row = (/** @type {Draft} */ todo) =>
    h(
      "li",
      { "data-status": String(todo?.status) },
      icon(todo?.status === "completed" ? "check" : todo?.status === "in_progress" ? "play" : "stop"),
      String(todo?.content),
    );
  return Array.isArray(todos) && h("ul", "todos", todos.map(row));
}

/** @param {Call} item @param {Scene} scene @returns {Entry} */
function callBody(item, scene) {
  const [before, output, child, after] = [h("div"), code("", "output"), h("div"), h("div")];
  /** @type {Entry | null} */
  let below = null;
  /** @type {unknown} */
  let drawn;
  const update = () => {
    const { call, started, result } = item;
    const following = output.scrollTop + output.clientHeight >= output.scrollHeight - 8;
    const todos = call.name === "TodoWrite" && !result?.is_error && todoList(call.input.todos);
    const told = result && (result.is_error || !(result.diff || todos || item.child)) ? result.text : "";
    const text = withoutEscapes(told || item.output.slice(-LIVE_CHARS));
    if (output.textContent !== text) output.textContent = text;
    output.hidden = !text;
    if (following && !result) output.scrollTop = output.scrollHeight;
    if (item.child && !below) {
      below = nested(item.child, scene);
      child.append(below.element);
    }
    below?.update?.();
    const stage = result ?? item.child ?? started ?? call;
    if (drawn === stage) return;
    drawn = stage;
    fill(
      before,
      todos || (result?.diff ? diff(result.diff, false) : !item.child && argumentsOf((started ?? call).input)),
    );
    fill(
      after,
      result?.files.map((file) => fileChip(file, scene.sessionId, scene.signal)),
    );
  };
  return { element: h("div", "inside", before, child, output, after), update };
}

/** @param {Call} item @param {Transcript} log @param {Scene} scene */
export function callCard(item, log, scene) {
  const head = () => {
    const { call, started, child } = item;
    const kind = started?.kind ?? "other";
    const summary = started?.summary ?? Object.values(call.input).find((value) => typeof value === "string");
    return [
      icon(kind === "other" ? "tool" : kind === "delegate" ? "agent" : kind),
      h("strong", {}, revealed(child?.agent || started?.title || call.name)),
      h("span", "about", revealed(String(summary ?? "").slice(0, 300))),
      stateOf(item, log),
    ];
  };
  const attention = () => {
    const { call, result, output, child } = item;
    if (!result) return Boolean(output || child);
    return call.name === "TodoWrite" || (result.diff !== null && result.diff.split("\n").length <= OPEN_DIFF_LINES);
  };
  return card(head, () => callBody(item, scene), attention);
}

/** @param {Child} item @param {Scene} scene */
export function childCard({ child }, scene) {
  const head = () => [
    icon("agent"),
    h("strong", {}, (child.run.started && who(child.run.started)) || child.agent),
    h("span", "about", child.run.result?.text.slice(0, 300)),
    child.run.cost !== 0 && h("span", "muted", dollars(child.run.cost)),
    statusBadge(child.open.size ? "waiting" : child.run.status),
  ];
  const body = () => {
    const { element, update } = nested(child, scene);
    return { element: h("div", "inside", element), update };
  };
  return card(head, body, () => child.run.unfinished && !child.open.size);
}
