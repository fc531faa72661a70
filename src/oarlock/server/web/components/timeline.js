// A run as a tree: its model calls, tool calls, waits and child runs, each with a bar in time, tokens and cost.

import { path } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { dollars, duration, plural, revealed, tokens, who } from "../core/format.js";
import { button, link } from "./controls.js";
import { icon } from "./icons.js";

/** @import { Transcript } from "../core/fold.js" */
/**
 * @typedef {object} Span
 * @property {number} depth
 * @property {import("./icons.js").Icon} image
 * @property {Content} name
 * @property {string} about
 * @property {number} start
 * @property {number | undefined} end
 * @property {string} tone
 * @property {{input_tokens: number, output_tokens: number}} [usage]
 * @property {number | null} [cost]
 */

const FIRST_ROWS = 200;

/** @param {Transcript} log @param {number} depth @returns {Generator<Span>} */
function* spansOf(log, depth) {
  const { run } = log;
  if (!run.started) return;
  const label = who(run.started) || log.agent || "Run";
  const name = depth ? link(label, path`/runs/${run.id}`) : label;
  const failed = !run.unfinished && run.status !== "success";
  const times = { start: run.started.ts, end: run.unfinished ? undefined : run.result?.ts };
  const spent = { usage: run.usage, cost: run.cost };
  yield {
    depth,
    image: "agent",
    name,
    about: failed ? run.status : "",
    ...times,
    tone: failed ? "bad" : "run",
    ...spent,
  };
  for (const item of log.items) {
    const below = { depth: depth + 1 };
    if (item.kind === "reply" && (item.event?.model || item.text || item.thinking)) {
      const { event } = item;
      const spent = event && { usage: event.usage, cost: event.cost_usd };
      yield {
        ...below,
        image: "model",
        name: "Model",
        about: event?.model ?? "",
        start: item.since,
        end: event?.ts,
        tone: "model",
        ...spent,
      };
    } else if (item.kind === "call" && (item.started || item.result)) {
      const { call, started, result } = item;
      const times = { start: started?.ts ?? Number(result?.ts), end: result?.ts };
      yield {
        ...below,
        image: "tool",
        name: revealed(call.name),
        about: started?.summary ?? "not run",
        ...times,
        tone: result?.is_error ? "bad" : "tool",
      };
    } else if (item.kind === "request") {
      yield {
        ...below,
        image: "ask",
        name: "Person",
        about: item.request.question,
        start: item.ts,
        end: item.closed?.ts,
        tone: "wait",
      };
    }
    if ((item.kind === "call" || item.kind === "child") && item.child) {
      yield* spansOf(item.child, depth + (item.kind === "call" ? 2 : 1));
    }
  }
}

/** @param {Transcript} log of one run */
export function timeline(log) {
  const element = h("div", "stack");
  let most = FIRST_ROWS;

  function update() {
    const spans = [...spansOf(log, 0)];
    if (!spans.length) return fill(element, h("p", "muted", "It has not started yet."));
    const { start } = spans[0];
    const now = spans[0].end ?? Math.max(Date.now() / 1000, log.ts);
    const share = (/** @type {number} */ seconds) => `${(100 * seconds) / Math.max(now - start, 0.001)}%`;
    const row = (/** @type {Span} */ span) => {
      const took = (span.end ?? now) - span.start;
      const used = span.usage && span.usage.input_tokens + span.usage.output_tokens > 0 ? span.usage : null;
      const bar = h("span", {
        class: `span ${span.tone}${span.end === undefined ? " going" : ""}`,
        "--start": share(span.start - start),
        "--size": share(took),
      });
      return h(
        "tr",
        {},
        h(
          "td",
          {},
          h(
            "div",
            { class: "what", "--depth": span.depth, title: span.about },
            icon(span.image),
            h("strong", {}, span.name),
            h("span", "about", revealed(span.about.slice(0, 200))),
          ),
        ),
        h("td", {}, h("div", "track", bar)),
        h("td", "number", duration(took)),
        h("td", "number minor", used && tokens(used)),
        h("td", "number minor", used && dollars(span.cost ?? null)),
      );
    };
    const head = [
      h("th", {}, "Step"),
      h("th", {}, "When"),
      h("th", "number", "Took"),
      h("th", "number minor", "Tokens"),
      h("th", "number minor", "Cost"),
    ];
    const more = () => {
      most = Number.POSITIVE_INFINITY;
      update();
    };
    fill(
      element,
      h("table", "timeline", h("thead", {}, h("tr", {}, head)), h("tbody", {}, spans.slice(0, most).map(row))),
      spans.length > most && button(`Show ${plural(spans.length - most, "more step")}`, more, { class: "more" }),
    );
  }
  return { element, update };
}
