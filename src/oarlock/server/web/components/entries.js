// How each item of a transcript is drawn.

import { path } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { textOf } from "../core/fold.js";
import { asText, count, dollars, plural, tokens } from "../core/format.js";
import { callCard, childCard } from "./call.js";
import { code } from "./code.js";
import { button, copyButton, folded, link, statusBadge } from "./controls.js";
import { fileChip } from "./file.js";
import { icon } from "./icons.js";
import { growingMarkdown, markdown } from "./markdown.js";
import { outcomeOf, requestCard } from "./request.js";
import { callout, prose } from "./states.js";

/**
 * @import { Item, Reply, Said, Asked, Transcript } from "../core/fold.js"
 * @typedef {{element: HTMLElement, update?: () => void}} Entry `update` is called at first, and when its item changes
 * @typedef {object} Scene
 * @property {string} sessionId
 * @property {AbortSignal} signal
 * @property {(child: Transcript) => Entry} nest
 * @property {(point: {at?: number, before?: number}, text?: string, files?: Api<"FileBlock">[]) => unknown} [fork]
 */

/** @param {Said} item @param {Scene} scene @returns {Entry} */
function said({ event }, scene) {
  const [own = "", ...added] = event.content.flatMap((block) => (block.type === "text" ? block.text : []));
  if (event.source !== "user" && event.source !== "steer") {
    return { element: folded("Told to the model", () => h("p", "plain", textOf(event.content)), "folded note") };
  }
  const attached = event.content.filter((block) => block.type === "file");
  const files = attached.map((file) => fileChip(file, scene.sessionId, scene.signal));
  const { fork } = scene;
  const again =
    fork && button("Edit in a fork", () => fork({ before: event.seq }, own, attached), { icon: "edit", bare: true });
  const hooks = added.length > 0 && folded("Added by hooks", () => h("p", "plain", added.join("\n")));
  return {
    element: h("div", "said", h("div", "tools", again), h("div", "bubble", files, h("p", "plain", own), hooks)),
  };
}

/** @param {Reply} item @param {Scene} scene @returns {Entry} */
function reply(item, scene) {
  const text = growingMarkdown();
  const [label, thoughts, tools] = [h("span"), h("p", "plain inside"), h("div", "tools")];
  const thinking = h("details", "folded thinking", h("summary", {}, label), thoughts);
  const element = h("div", "reply", thinking, text.element, tools);
  const update = () => {
    const { event } = item;
    element.hidden = !(item.text.trim() || item.thinking);
    element.ariaBusy = String(!event);
    thinking.hidden = !item.thinking;
    label.textContent = event || item.text ? "Thought" : "Thinking…";
    thoughts.textContent = item.thinking;
    text.set(item.text, event !== null);
    if (!event || event.content.some((block) => block.type === "tool_call")) return;
    const { fork } = scene;
    const branch = fork && button("Fork from here", () => fork({ at: event.seq }), { icon: "fork", bare: true });
    fill(tools, fork && copyButton("Copy the answer", () => item.text), branch);
  };
  return { element, update };
}

/** @param {Asked} item @returns {Entry} */
function asked(item) {
  const element = h("div");
  const update = () => {
    const { request, closed } = item;
    const agreed = closed?.answer && closed.answer.decision !== "deny";
    fill(
      element,
      closed
        ? h("p", "note", icon(agreed ? "check" : "close"), outcomeOf(request, closed.answer))
        : requestCard(request),
    );
  };
  return { element, update };
}

/** @param {Api<"Result">} event @param {Transcript} log */
function result(event, log) {
  const { status, error, output, text } = event;
  // A graph and its nodes say nothing before their result.
  const silent = !log.items.some((item) => item.kind === "reply" && item.run === event.run_id && item.text);
  const used = event.usage.input_tokens + event.usage.output_tokens > 0;
  return [
    output !== null ? code(asText(output)) : silent && text && markdown(text),
    error && callout("bad", h("span", "plain", prose(error.message))),
    !log.parent &&
      h(
        "p",
        "note",
        statusBadge(status),
        used && `${tokens(event.usage)} · ${dollars(event.cost_usd)}`,
        link("Timeline", path`/runs/${event.run_id}`),
      ),
  ];
}

/** @param {LogEvent} event @param {Transcript} log @returns {Content} */
function note(event, log) {
  const line = (/** @type {Content[]} */ ...content) => h("p", "note", content);
  switch (event.type) {
    case "result":
      return result(event, log);
    case "notice":
      return line(icon("warning"), h("span", "plain", event.text));
    case "step_retried":
      return line(icon("warning"), `Trying again: ${event.reason}`);
    case "run_resumed":
      return line("Its process stopped, and another has taken it up.");
    case "compacted":
      return folded(
        `Summarised ${count(event.tokens_before)} tokens of history`,
        () => markdown(event.text),
        "folded note",
      );
    case "rewound": {
      const kept = Object.entries(event.kept).map(([file, why]) => line(icon("warning"), `${file} was left: ${why}`));
      return [
        line(
          `Went back to here${event.restored.length ? `, and restored ${plural(event.restored.length, "file")}` : ""}.`,
        ),
        kept,
      ];
    }
    case "forked":
      return line(icon("fork"), h("span", {}, "Forked from ", link("another chat", path`/chat/${event.source}`)));
    case "imported":
      return line(
        event.trusted ? "Imported from a file." : "Imported from a file that was not trusted, so it can only be read.",
      );
    case "node": {
      const title = [icon("gate"), `${event.node}: ${event.status}`];
      return event.text ? folded(title, () => code(event.text), "folded note") : line(title);
    }
    default:
      return null;
  }
}

/** @param {Item} item @param {Transcript} log @param {Scene} scene @returns {Entry} */
export function entryFor(item, log, scene) {
  switch (item.kind) {
    case "user":
      return said(item, scene);
    case "reply":
      return reply(item, scene);
    case "call":
      return callCard(item, log, scene);
    case "child":
      return childCard(item, scene);
    case "request":
      return asked(item);
    case "note":
      return { element: h("div", "stack tight", note(item.event, log)) };
  }
}
