// A graph, drawn. Its nodes light up as a run goes through them.

import { h, newId, svg } from "../core/dom.js";
import { icon } from "./icons.js";
import { HEIGHT, layout, WIDTH } from "./layout.js";

/** @import { Transcript } from "../core/fold.js" */
/** @import { Spot } from "./layout.js" */

/** Beside the nodes, for the way back from a gate. */
const LOOP = 34;
/** A wide graph shrinks so far, and then scrolls. */
const SMALLEST = 0.7;
/** @type {Record<string, string>} */
const STATES = {
  started: "running",
  done: "done",
  passed: "passed",
  rejected: "rejected",
  failed: "failed",
  skipped: "skipped",
};

/** @param {Draft} node @returns {[import("./icons.js").Icon, string]} */
function kindOf({ agent, tool, command, question, gate }) {
  if (gate) return ["gate", agent || gate.command || gate.person || "gate"];
  if (typeof tool === "string") return ["tool", tool];
  if (typeof command === "string") return ["execute", command];
  return typeof question === "string" ? ["ask", question] : ["agent", agent ?? ""];
}

/** @param {Spot[]} route */
function curve([start, ...rest]) {
  let [x, y] = [start.x, start.y + HEIGHT];
  let d = `M${x} ${y}`;
  for (const [at, spot] of rest.entries()) {
    const middle = (y + spot.y) / 2;
    const last = at === rest.length - 1;
    d += last
      ? `C${x} ${middle} ${spot.x} ${middle - 6} ${spot.x} ${spot.y - 8}v6`
      : `C${x} ${middle} ${spot.x} ${middle} ${spot.x} ${spot.y}v${HEIGHT}`;
    [x, y] = [spot.x, spot.y + HEIGHT];
  }
  return d;
}

/** The node that a gate sends work back to. @param {Draft[]} nodes @param {number[][]} edges @param {number} gate */
function producerOf(nodes, edges, gate) {
  if (nodes[gate].gate.producer) return nodes.findIndex(({ id }) => id === nodes[gate].gate.producer);
  const reached = new Set([gate]);
  for (const node of reached) {
    if (!nodes[node].gate) return node;
    for (const [from, to] of edges) if (to === node) reached.add(from);
  }
  return -1;
}

/** @param {Draft} graph @param {{selected?: number, select?: (node: number) => void}} options */
export function graphDrawing(graph, { selected, select } = {}) {
  /** @type {Draft[]} */
  const nodes = graph.nodes;
  const numberOf = (/** @type {string} */ id) => nodes.findIndex((node) => node.id === id);
  /** @type {Draft[]} */
  const edges = (graph.edges ?? []).filter(
    (/** @type {Draft} */ edge) => numberOf(edge.from) >= 0 && numberOf(edge.to) >= 0,
  );
  const pairs = edges.map((edge) => [numberOf(edge.from), numberOf(edge.to)]);
  const { nodes: spots, routes, width, height } = layout(nodes.length, pairs);
  const arrow = newId();
  const line = (/** @type {string} */ d, /** @type {string} */ classes, /** @type {string} */ title) =>
    svg("path", { d, class: classes, "marker-end": `url(#${arrow})` }, svg("title", {}, title));

  const lines = routes.map((route, at) => {
    const { from, to, condition } = edges[at];
    return line(curve(route), "edge", `${from} to ${to}${condition ? `, if ${condition}` : ""}`);
  });
  const conditions = routes.map(([from, to], at) => {
    const place = { "--x": `${(from.x + to.x) / 2}px`, "--y": `${(from.y + HEIGHT + to.y) / 2 - 3}px` };
    return (
      edges[at].condition &&
      h("span", { class: "condition", title: edges[at].condition, ...place }, `if ${edges[at].condition}`)
    );
  });
  const loops = nodes.map((node, at) => {
    const [from, to] = [spots[at], node.gate?.on_fail === "retry" && spots[producerOf(nodes, pairs, at)]];
    if (!to) return null;
    const [out, back] = [from.x + WIDTH / 2, to.x + WIDTH / 2 + 2];
    const far = Math.max(out, back) + LOOP;
    const d = `M${out} ${from.y + HEIGHT / 2}C${far} ${from.y + HEIGHT / 2} ${far} ${to.y + HEIGHT / 2} ${back + 6} ${to.y + HEIGHT / 2}h-6`;
    return line(d, "edge loop", `${node.id} sends work back`);
  });
  const states = nodes.map(() => h("span", "state-name"));
  const boxes = nodes.map((node, at) => {
    const [image, about] = kindOf(node);
    const place = {
      "--x": `${spots[at].x - WIDTH / 2}px`,
      "--y": `${spots[at].y}px`,
      "--w": `${WIDTH}px`,
      "--h": `${HEIGHT}px`,
    };
    const shared = {
      class: node.gate ? "node gate" : "node",
      "data-key": `node-${at}`,
      "data-node": node.id,
      title: about,
      ...place,
    };
    const content = [
      h("span", "name", icon(image), h("strong", {}, node.id), states[at]),
      h("span", "about", node.map && "each: ", about || "…"),
    ];
    if (!select) return h("div", shared, content);
    const pressed = selected === undefined ? null : String(at === selected);
    return h("button", { ...shared, type: "button", "aria-pressed": pressed, onclick: () => select(at) }, content);
  });
  const head = svg(
    "marker",
    { id: arrow, viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" },
    svg("path", { d: "M0 0l8 4-8 4z" }),
  );
  const canvas = h(
    "div",
    { class: "canvas", "--w": `${width}px`, "--h": `${height}px` },
    svg("svg", { width, height, "aria-hidden": "true" }, head, lines, loops),
    conditions,
    boxes,
  );
  const element = h("div", { class: "graph", tabindex: 0, role: "group", "aria-label": "Graph" }, canvas);
  new ResizeObserver(([{ contentRect }]) => {
    const fit = Math.max(SMALLEST, Math.min(1, contentRect.width / (width + LOOP)));
    requestAnimationFrame(() => canvas.style.setProperty("zoom", String(fit)));
  }).observe(element);

  /** @param {Transcript} log */
  function light({ run }) {
    const asking = [...run.children.values()].flatMap((child) =>
      child.open.size ? (child.run.started?.node ?? []) : [],
    );
    const stateOf = (/** @type {string} */ id) => {
      const state = STATES[run.nodes.get(id)?.status ?? ""] ?? "";
      return state !== "running" ? state : asking.includes(id) ? "waiting" : run.unfinished ? state : "stopped";
    };
    for (const [at, { id }] of nodes.entries()) {
      const round = run.nodes.get(id)?.round ?? 1;
      boxes[at].dataset.state = stateOf(id);
      states[at].textContent = `${stateOf(id)}${round > 1 ? ` ×${round}` : ""}`;
    }
    const ran = (/** @type {string} */ id) => !["", "skipped"].includes(stateOf(id));
    for (const [at, { from, to }] of edges.entries()) lines[at].classList.toggle("taken", ran(from) && ran(to));
  }
  return { element, light };
}

/** The graph of a log's agent, if it is one. A click on a node hands over its latest run.
 * @param {Transcript} log @param {(child: Transcript) => void} open */
export function liveGraph(log, open) {
  const graph = /** @type {Draft | null | undefined} */ (log.setup?.spec.graph);
  if (!graph) return null;
  const select = (/** @type {number} */ at) => {
    const child = [...log.run.children.values()].findLast(({ run }) => run.started?.node === graph.nodes[at].id);
    if (child) open(child);
  };
  const { element, light } = graphDrawing(graph, { select });
  return { element, update: () => light(log) };
}
