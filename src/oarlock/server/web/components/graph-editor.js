// Editing a graph: add a node, pick one in the drawing, and set its fields and the edges that lead to it.

import { fill, h } from "../core/dom.js";
import { button } from "./controls.js";
import { fields, showError, typedError } from "./form.js";
import { graphDrawing } from "./graph.js";
import { CHECKS, fieldsFor, kindOf, NEW_NODES } from "./node-fields.js";
import { empty } from "./states.js";

/** @import { Transcript } from "../core/fold.js" */

/** @param {Draft} graph @param {import("./run-options.js").Offer} offer @param {Api<"ToolInfo">[]} tools @param {() => void} changed */
export function graphEditor(graph, offer, tools, changed) {
  const [canvas, inspector] = [h("div"), h("div", "card stack inspector")];
  /** @type {Draft[]} */
  const nodes = graph.nodes;
  const edges = () => /** @type {Draft[]} */ (graph.edges ?? []);
  let selected = nodes.length ? 0 : -1;
  /** @type {ReturnType<typeof graphDrawing> | undefined} */
  let drawing;
  /** The run that is being tried. @type {Transcript | null} */
  let tried = null;

  function draw() {
    const scrolled = drawing?.element.scrollLeft ?? 0;
    drawing = graphDrawing(graph, { selected, select });
    fill(
      canvas,
      nodes.length
        ? drawing.element
        : empty("No nodes yet", "Add one above. Each new node comes after the one that is selected."),
    );
    drawing.element.scrollLeft = scrolled;
    if (tried) drawing.light(tried);
  }

  /** @param {Transcript | null} log */
  function light(log) {
    tried = log;
    if (log) drawing?.light(log);
    else draw();
  }

  function edited() {
    changed();
    draw();
  }

  /** @param {number} at */
  function select(at) {
    // Text that could not be read is not in the draft, and would be lost with its field.
    const unread = at !== selected && nodes[selected] && inspector.querySelector("textarea:invalid");
    if (unread) return showError(inspector, typedError(inspector));
    selected = at;
    draw();
    fill(inspector, nodes[at] && nodeForm(nodes[at], `graph.nodes[${at}].`));
    inspector.hidden = !nodes[at];
    inspector.dataset.field = `graph.nodes[${at}]`;
  }

  /** @param {string} kind @param {Draft} start */
  function add(kind, start) {
    let id = kind.toLowerCase();
    for (let number = 2; nodes.some((node) => node.id === id); number++) id = `${kind.toLowerCase()}${number}`;
    if (nodes[selected]) graph.edges = [...edges(), { from: nodes[selected].id, to: id }];
    nodes.push({ id, ...start });
    changed();
    select(nodes.length - 1);
  }

  /** @param {Draft} node */
  function remove(node) {
    nodes.splice(nodes.indexOf(node), 1);
    selected = -1;
    graph.edges = edges().filter(({ from, to }) => from !== node.id && to !== node.id);
    changed();
    select(nodes.length - 1);
  }

  /** Its edges follow. An id that is empty or another's would mix them up, and is not taken.
   * @param {Draft} node @param {string} prefix */
  function idField(node, prefix) {
    const typed = { id: node.id };
    const rename = () => {
      const clash = nodes.some((other) => other !== node && other.id === typed.id);
      if (!typed.id || clash) return element.querySelector("input")?.setCustomValidity("Another node has this id.");
      for (const edge of edges()) for (const end of ["from", "to"]) if (edge[end] === node.id) edge[end] = typed.id;
      for (const { gate } of nodes) if (gate?.producer === node.id) gate.producer = typed.id;
      node.id = typed.id;
      edited();
    };
    const element = fields([{ name: "id", label: "Id", required: true }], typed, rename, prefix);
    return element;
  }

  /** @param {Draft} node @param {string} kind */
  function checkField(node, kind) {
    const chosen = { check: kind };
    const choices = Object.entries(CHECKS).map(([check, [name]]) => [check, name]);
    return fields([{ name: "check", label: "Who decides", kind: "select", choices }], chosen, () => {
      for (const check of Object.keys(CHECKS)) delete node.gate[check];
      for (const name of ["agent", "timeout", "retry", "worktree"]) delete node[name];
      node.gate[chosen.check] = CHECKS[chosen.check][1];
      changed();
      select(selected);
    });
  }

  /** @param {Draft} node */
  function edgeFields(node) {
    const row = (/** @type {Draft} */ other) => {
      const edge = edges().find(({ from, to }) => from === other.id && to === node.id);
      const onchange = () => {
        graph.edges = edge ? edges().filter((kept) => kept !== edge) : [...edges(), { from: other.id, to: node.id }];
        changed();
        select(selected);
      };
      const box = h("input", { type: "checkbox", checked: Boolean(edge), "data-key": `after-${other.id}`, onchange });
      const condition = { name: "condition", label: `Only if, after ${other.id}`, placeholder: "'yes' in output" };
      return [
        h("label", "chip", box, other.id),
        edge && fields([condition], edge, edited, `graph.edges[${edges().indexOf(edge)}].`),
      ];
    };
    const rows = nodes.filter((other) => other !== node).map(row);
    const [boxes, conditions] = [rows.map(([box]) => box), rows.map(([, condition]) => condition)];
    return (
      rows.length > 0 &&
      h("fieldset", "stack tight", h("legend", {}, "Comes after"), h("div", "row", boxes), conditions)
    );
  }

  /** @param {Draft} node @param {string} prefix */
  function nodeForm(node, prefix) {
    const kind = kindOf(node);
    const named = (/** @type {{name: string}[]} */ items) => items.map(({ name }) => name);
    const names = {
      agents: named(offer.agents),
      tools: named(tools),
      nodes: nodes.filter(({ gate }) => !gate).map(({ id }) => id),
    };
    const written = (/** @type {string} */ name) => {
      // An emptied field still says what kind of node this is.
      (node.gate ?? node)[kind] ??= "";
      if (name === "gate.on_fail") {
        for (const other of ["max_retries", "producer"]) delete node.gate[other];
        select(selected);
      }
      edited();
    };
    return [
      h(
        "div",
        "row",
        h("h2", "grow", node.gate ? "Gate" : "Node"),
        button("Remove", () => remove(node), { class: "quiet bad" }),
      ),
      idField(node, prefix),
      node.gate && checkField(node, kind),
      fields(fieldsFor(node, kind, names), node, written, prefix),
      edgeFields(node),
    ];
  }

  /** Selects the node that an error is about. @param {string} field */
  function reveal(field) {
    const [, list, number] = /^graph\.(nodes|edges)\[(\d+)\]/.exec(field) ?? [];
    const at = list === "edges" ? nodes.findIndex(({ id }) => id === edges()[Number(number)]?.to) : Number(number);
    if (at >= 0 && at !== selected) select(at);
  }

  select(selected);
  const adders = Object.entries(NEW_NODES).map(([kind, [icon, start]]) =>
    button(`Add ${kind.toLowerCase()}`, () => add(kind, start()), { icon }),
  );
  /** @type {import("./form.js").Field[]} */
  const whole = [
    {
      name: "output",
      label: "The graph's result",
      kind: "code",
      placeholder: "By default, the outputs of its last nodes",
      half: true,
    },
    { name: "max_parallel", label: "Nodes at once", kind: "number", placeholder: "4", half: true },
  ];
  const element = h(
    "div",
    "stack",
    h("div", "row", adders),
    h("div", "columns lopsided", h("div", "stack", canvas, fields(whole, graph, changed, "graph.")), inspector),
  );
  return { element, reveal, light };
}
