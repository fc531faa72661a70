"""Which nodes of a graph come before which, and the refusal of a graph that could not run."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec.structs import fields

from oarlock.protocol.errors import SpecError
from oarlock.protocol.graph import Edge, Gate, Graph, Node
from oarlock.protocol.names import name_problem, suggestion
from oarlock.runners.graph import templates

_KINDS = ("agent", "tool", "command", "question")
_CHECKS = ("pass_phrase", "verdict", "command", "person")
_DEFAULTS = {field.name: field.default for field in fields(Node)}


class Shape:
    """Raises SpecError."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: dict[str, Node] = {}
        for index, node in enumerate(graph.nodes):
            if problem := name_problem(node.id) or (node.id in self.nodes and f"Two nodes are called {node.id}."):
                raise SpecError(problem, f"graph.nodes[{index}].id")
            self.nodes[node.id] = node
        self.incoming: dict[str, list[Edge]] = {id: [] for id in self.nodes}
        for index, edge in enumerate(graph.edges):
            for end, id in (("from", edge.from_), ("to", edge.to)):
                if id not in self.nodes:
                    problem = f"There is no node {id!r:.100}. {suggestion(id, self.nodes)}"
                    raise SpecError(problem, f"graph.edges[{index}].{end}")
            if any(other.from_ == edge.from_ for other in self.incoming[edge.to]):
                raise SpecError("That edge is there already. Join their conditions with `or`.", f"graph.edges[{index}]")
            self.incoming[edge.to].append(edge)
        sources = {id: [edge.from_ for edge in edges] for id, edges in self.incoming.items()}
        #: By node: all that lead to it.
        self.before: dict[str, set[str]] = {}
        try:
            for id in TopologicalSorter(sources).static_order():
                self.before[id] = {earlier for source in sources[id] for earlier in (source, *self.before[source])}
        except CycleError as error:
            advice = "To send work back, take that edge out and use a gate with `on_fail: retry`."
            raise SpecError(f"They form a cycle: {' -> '.join(error.args[1])}. {advice}", "graph.edges") from None
        #: By gate that retries: its producer, and the nodes that then run again, with those two.
        self.producers: dict[str, str] = {}
        self.loops: dict[str, set[str]] = {}
        for index, node in enumerate(graph.nodes):
            if node.gate and node.gate.on_fail == "retry":
                self._add_loop(node.id, node.gate, f"graph.nodes[{index}].gate")

    def _add_loop(self, id: str, gate: Gate, field: str) -> None:
        workers = {earlier for earlier in self.before[id] if not self.nodes[earlier].gate}
        nearest = sorted(workers - {earlier for worker in workers for earlier in self.before[worker]})
        if gate.producer is None and len(nearest) != 1:
            advice = f"Name one of {', '.join(nearest)}, or a node before them." if nearest else "Add an edge to it."
            raise SpecError(f"It is not clear which node gets the work back. {advice}", f"{field}.producer")
        if (producer := gate.producer or nearest[0]) not in workers:
            problem = f"{producer!r:.100} is no node that does work before this gate. {suggestion(producer, workers)}"
            raise SpecError(problem, f"{field}.producer")
        loop = {id, producer, *(earlier for earlier in self.before[id] if producer in self.before[earlier])}
        for index, edge in enumerate(self.graph.edges):
            if edge.from_ in loop and edge.to not in loop and id not in self.before[edge.to]:
                raise SpecError(
                    f"{edge.to} would get work that the gate {id} may still send back. Put {edge.to} after the gate.",
                    f"graph.edges[{index}]",
                )
        self.producers[id], self.loops[id] = producer, loop

    def check(self) -> None:
        """What a run takes for granted."""
        for index, node in enumerate(self.graph.nodes):
            _check_node(node, field := f"graph.nodes[{index}]")
            self._check_templates(node, field)
        for index, edge in enumerate(self.graph.edges):
            if edge.condition is not None:
                names = ["output", "run", "nodes", *(["passed", "feedback"] if self.nodes[edge.from_].gate else [])]
                earlier = {edge.from_, *self.before[edge.from_]}
                templates.check(edge.condition, f"graph.edges[{index}].condition", names, earlier, expression=True)
        if self.graph.output is not None:
            templates.check(self.graph.output, "graph.output", ["run", "nodes"], self.nodes, expression=False)

    def _check_templates(self, node: Node, field: str) -> None:
        names, earlier = ["input", "inputs", "run", "nodes"], self.before[node.id]
        direct = [edge.from_ for edge in self.incoming[node.id]]
        names += ["feedback"] * (node.id in self.producers.values())
        if node.map is not None:
            templates.check(node.map, f"{field}.map", names, earlier, direct, expression=True)
            names += ["item", "index"]
        sources = {"input": node.input, "question": node.question, "gate.person": node.gate and node.gate.person}
        for name, value in sources.items():
            for text in templates.texts_in(value):
                templates.check(text, f"{field}.{name}", names, earlier, direct, expression=False)


def _check_node(node: Node, field: str) -> None:
    def refuse(name: str, problem: str) -> SpecError:
        return SpecError(problem, f"{field}.{name}".removesuffix("."))

    kinds, gate = [kind for kind in _KINDS if getattr(node, kind)], node.gate
    if gate:
        _check_gate(node, gate, kinds, field)
    elif len(kinds) != 1:
        raise refuse("", f"Give it just one of {', '.join(_KINDS)}; it has {' and '.join(kinds) or 'none'}.")
    asks, command = node.question or (gate and gate.person), node.command or (gate and gate.command)
    fits: dict[str, Any] = dict.fromkeys(("options", "multiple", "default"), node.question)
    fits |= {"timeout": asks or command, "map": not gate, "worktree": not asks, "retry": not asks}
    for name, fitting in fits.items():
        if not fitting and getattr(node, name) != _DEFAULTS[name]:
            raise refuse(name, "It has no effect on this kind of node. Take it out.")
    if isinstance(node.input, dict) != bool(node.tool) and node.input is not None:
        raise refuse("input", "Give a tool its arguments by name, as in {path: '{{ input }}'}; and other nodes, text.")
    if node.multiple and not node.options:
        raise refuse("multiple", "Give it `options` to choose from.")
    if node.default is not None and (not node.timeout or node.default not in (node.options or [node.default])):
        raise refuse("default", "It needs a `timeout`, and must be one of the options if there are any.")
    shell = node.input.get("command") if node.tool == "Bash" and isinstance(node.input, dict) else None
    if isinstance(shell, str) and ("{{" in shell or "{%" in shell):
        raise refuse("input", "Outputs must not become shell code. Use `command`, which gets the input on stdin.")
    if command and templates.looks_like_one(command):
        where = "gate.command" if gate else "command"
        raise refuse(where, 'A command is not a template. It gets the input on stdin: read it with "$(cat)".')


def _check_gate(node: Node, gate: Gate, kinds: list[str], field: str) -> None:
    checks = [name for name in _CHECKS if getattr(gate, name)]
    if len(checks) != 1:
        problem = f"Give it just one of {', '.join(_CHECKS)}; it has {' and '.join(checks) or 'none'}."
        raise SpecError(problem, f"{field}.gate")
    if kinds != (wanted := ["agent"] if checks[0] in ("pass_phrase", "verdict") else []):
        problem = "needs an `agent` to check the work, and no other kind" if wanted else f"takes no {kinds[0]}"
        raise SpecError(f"A gate with a {checks[0]} {problem}.", field)
    if gate.pass_phrase and ("\n" in gate.pass_phrase.strip() or not any(map(str.isalnum, gate.pass_phrase))):
        raise SpecError("It must be one line with a word in it, such as APPROVED.", f"{field}.gate.pass_phrase")
    if gate.on_fail != "retry" and (gate.producer or gate.max_retries != Gate().max_retries):
        raise SpecError("`producer` and `max_retries` go with `on_fail: retry`.", f"{field}.gate.on_fail")
