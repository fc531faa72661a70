"""The graph's turn. It keeps nothing but the log: each turn works the graph out anew, and finished children stand."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from typing import Any, Literal, NamedTuple

from oarlock.protocol.blanking import MARK
from oarlock.protocol.errors import AbandonedError, ConfigError, GateError, GraphError
from oarlock.protocol.events import NodeChanged, Notice, Result
from oarlock.protocol.fold import Transcript
from oarlock.protocol.graph import MAX_ITEMS, Edge, Graph, Node
from oarlock.protocol.spec import AgentSpec
from oarlock.runners.contract import Capabilities, Emit, Errand, RunContext, TurnResult
from oarlock.runners.graph import gates, templates
from oarlock.runners.graph.jobs import Waiting, side_by_side
from oarlock.runners.graph.shape import Shape
from oarlock.runners.graph.steps import errand_for
from oarlock.runners.graph.templates import as_text
from oarlock.runners.graph.worktrees import Worktrees
from oarlock.runners.limits import OverBudget

FIRST_DELAY, LONGEST_DELAY = 0.5, 30.0
SENT_BACK = "{}\n\nYou have worked on this before, and answered:\n{}\n\nThat work was sent back with this feedback:\n{}"
CUT_OFF = "\n\nAn earlier attempt at this was cut off, so a part of the work may be done already. Check first."


class _Outcome(NamedTuple):
    status: Literal["done", "skipped", "passed", "rejected"]
    output: Any = None
    feedback: str = ""
    #: The one that it worked in. A list, if its work is in some that the nodes after it cannot share.
    worktree: str | list[str] | None = None
    #: What it hands to the nodes after it.
    parts: tuple[Any, ...] = ()


async def graph(ctx: RunContext, emit: Emit) -> TurnResult:
    assert ctx.agent.setup.spec.graph
    walk = _Walk(ctx, ctx.agent.setup.spec.graph)
    try:
        turn = await walk.through()
    except Waiting:
        return TurnResult("waiting")
    except (OverBudget, GraphError) as error:
        with suppress(GraphError):
            await _clear_after_failure(ctx, ctx.transcript)
        if isinstance(error, GraphError):
            raise
        return TurnResult("max_budget", "")
    await walk.worktrees.remove_all(keep_work=False)
    return turn


async def _clear_after_failure(ctx: RunContext, log: Transcript) -> None:
    """Also for the graphs below, which were stopped where they stood."""
    for child in log.children.values():
        await _clear_after_failure(ctx, child)
    if log.setup and log.setup.spec.graph:
        await Worktrees(ctx, log.run.id).remove_all(keep_work=True)


vars(graph)["capabilities"] = Capabilities(
    options=(
        *("model", "api_key", "base_url", "headers", "env", "sandbox", "memory", "mcp_servers"),
        *("output_type", "max_budget_usd", "project_files", "trust_project"),
    ),
    permissions=True,
    durable=True,
    free=True,
    idle_timeout=None,
)


class _Walk:
    def __init__(self, ctx: RunContext, graph: Graph) -> None:
        self.worktrees = Worktrees(ctx, ctx.run_id)
        self._ctx, self._graph, self._shape, log = ctx, graph, Shape(graph), ctx.transcript
        asked = log.run.prompt
        assert asked
        self._run = {"id": ctx.run_id, "input": asked.own_text}
        self._files = tuple(block for block in asked.content if block.type == "file")
        self._outcomes: dict[str, _Outcome] = {}
        self._followed: set[str] = set()
        self._rounds, self._rejections = Counter(self._shape.nodes.keys()), Counter[str]()
        #: By producer: its last output, and what a gate said of that.
        self._sent_back: dict[str, tuple[Any, str]] = {}
        self._slots = asyncio.Semaphore(graph.max_parallel)
        #: By child that waits: how many answers it had when it was last run.
        self._parked: dict[str, int] = {}

    async def through(self) -> TurnResult:
        await side_by_side(self._ctx, self._ready, self._visit, len(self._graph.nodes))
        if self._graph.output is None:
            last = (self._outcomes[id] for id in self._shape.nodes if id not in self._followed)
            output = _joined([part for outcome in last for part in outcome.parts])
        else:
            output = templates.filled(self._graph.output, self._names(set(self._shape.nodes)), "the graph's output")
        return TurnResult(text=as_text(output), output=None if isinstance(output, str) else output)

    def _ready(self) -> list[str]:
        done, incoming = self._outcomes, self._shape.incoming
        return [id for id, edges in incoming.items() if id not in done and all(edge.from_ in done for edge in edges)]

    def _names(self, earlier: set[str]) -> dict[str, Any]:
        def about(outcome: _Outcome) -> dict[str, Any]:
            tree, branch = outcome.worktree, self.worktrees.branch
            branches = tree and (branch(tree) if isinstance(tree, str) else list(map(branch, tree)))
            return {
                "output": outcome.output,
                "status": outcome.status,
                "feedback": outcome.feedback,
                "branch": branches,
            }

        return {"run": self._run, "nodes": {id: about(self._outcomes[id]) for id in self._shape.nodes if id in earlier}}

    def _follows(self, edge: Edge) -> bool:
        source = self._outcomes[edge.from_]
        if source.status == "skipped" or edge.condition is None:
            return source.status != "skipped"
        names = self._names({edge.from_, *self._shape.before[edge.from_]})
        names |= {"output": source.output, "passed": source.status == "passed", "feedback": source.feedback}
        return bool(templates.evaluated(edge.condition, names, f"the condition from {edge.from_} to {edge.to}"))

    async def _visit(self, id: str) -> None:
        node, edges = self._shape.nodes[id], self._shape.incoming[id]
        try:
            sources = {edge.from_: self._outcomes[edge.from_] for edge in edges if self._follows(edge)}
            outcome = await self._work(node, sources) if sources or not edges else _Outcome("skipped")
        except (GraphError, OverBudget) as error:
            await self._mark(id, "failed", str(error) or "It reached a limit on cost.")
            raise
        await self._mark(id, outcome.status, outcome.feedback)
        if outcome.status == "rejected" and node.gate and node.gate.on_fail != "continue":
            self._rejections[id] += 1
            if id not in self._shape.loops or self._rejections[id] > node.gate.max_retries:
                tries = f" in {self._rejections[id]} tries" if self._rejections[id] > 1 else ""
                raise GateError(f"The gate {id} did not pass the work{tries}. {outcome.feedback}".strip())
            producer = self._shape.producers[id]
            earlier = self._outcomes[producer].output
            for again in self._shape.loops[id]:
                self._outcomes.pop(again, None)
                self._sent_back.pop(again, None)
                self._followed.discard(again)
                self._rounds[again] += 1
            self._sent_back[producer] = earlier, outcome.feedback
        else:
            self._outcomes[id] = outcome
            self._followed.update(sources)

    async def _mark(self, id: str, status: Any, text: str = "") -> None:
        if (id, self._rounds[id], status) not in self._ctx.transcript.run.nodes:
            await self._ctx.emit(NodeChanged(id, status, self._rounds[id], text))

    async def _work(self, node: Node, sources: dict[str, _Outcome]) -> _Outcome:
        await self._mark(node.id, "started")
        parts = [part for source in sources.values() for part in source.parts] if sources else [self._run["input"]]
        names = self._names(self._shape.before[node.id]) | {
            "input": parts if node.join == "list" else _joined(parts),
            "inputs": {id: source.output for id, source in sources.items()},
            "feedback": self._sent_back.get(node.id, ("", ""))[1],
        }
        trees = [source.worktree for source in sources.values() if source.worktree is not None]
        shared = trees[0] if trees and isinstance(trees[0], str) and trees.count(trees[0]) == len(trees) else None
        if trees and not shared and node.gate and node.gate.command:
            raise GraphError(
                f"The work before the gate {node.id} is in worktrees that it does not share, so its command would "
                "check other files. Put a gate beside each, or a node that merges their branches before it."
            )
        # One that branches off another is made anew whenever that has been worked on again.
        redone = sum(self._rounds[id] - 1 for id in self._shape.before[node.id]) if shared else 0
        own = node.id + (f".r{redone + 1}" if redone else "")
        if node.map is not None:
            return await self._map(node, names, shared, own)
        tree: Any = own if node.worktree else shared
        result = await self._step(node, names, None, tree, shared)
        if node.agent and _uses_worktrees(node.agent, self._ctx.agent.setup.saved):
            tree = []
        if node.gate:
            passed, feedback = gates.ruling(node.gate, result)
            handed = tuple([names["input"]] if node.join == "list" else parts)
            return _Outcome("passed" if passed else "rejected", names["input"], feedback, tree, handed)
        return _Outcome("done", _value(result), "", tree, (_value(result),))

    async def _map(self, node: Node, names: dict[str, Any], shared: str | None, name: str) -> _Outcome:
        items = templates.evaluated(node.map or "", names, f"the map of {node.id}")
        if not isinstance(items, list) or len(items) > MAX_ITEMS:
            found = f"{len(items):,} items" if isinstance(items, list) else f"{as_text(items)!r:.100}"
            advice = "" if isinstance(items, list) else " For text, add `| lines` or `| fromjson`."
            raise GraphError(f"The map of {node.id} must give a list of up to {MAX_ITEMS:,}, and gave {found}.{advice}")
        outputs, left = [None] * len(items), dict.fromkeys(range(len(items)))
        trees = [f"{name}.{index}" for index in left]

        async def one(index: int) -> None:
            own = names | {"item": items[index], "index": index}
            outputs[index] = _value(
                await self._step(node, own, index, trees[index] if node.worktree else shared, shared)
            )
            del left[index]

        await side_by_side(self._ctx, lambda: left, one, self._graph.max_parallel)
        return _Outcome("done", outputs, "", trees if node.worktree else shared, tuple(outputs))

    def _errand(self, node: Node, names: dict[str, Any], index: int | None) -> Errand:
        question = node.question or (node.gate and node.gate.person) or ""
        if node.input is not None:
            input = templates.filled(node.input, names, f"the input of {node.id}")
        elif node.tool or (question and index is None and not self._shape.incoming[node.id]):
            input = None
        else:
            input = names["input" if index is None else "item"]
        told = isinstance(node.input, str) and "feedback" in templates.names_in(node.input)
        if (node.agent or node.question) and node.id in self._sent_back and not told:
            earlier, feedback = self._sent_back[node.id]
            if index is not None:
                earlier = earlier[index] if index < len(earlier or ()) else None
            input = SENT_BACK.format(as_text(input), as_text(earlier), feedback).lstrip()
        errand = errand_for(node, input, templates.rendered(question, names, f"the question of {node.id}"))
        errand = errand._replace(files=self._files if node.agent and not self._shape.incoming[node.id] else ())
        if not (errand.prompt.strip() or errand.files):
            raise GraphError(f"The input of {node.id} is empty. Give it an `input`, or a condition on its edge.")
        return errand

    async def _step(
        self, node: Node, names: dict[str, Any], index: int | None, tree: str | None, base: str | None
    ) -> Result:
        """One node or item, with its retries. A child that was abandoned in a crash does not count as one."""
        errand, failures = self._errand(node, names, index), 0
        tree = None if node.question or (node.gate and node.gate.person) else tree
        notice = f"The input of {node.id} holds {MARK} in place of a secret."
        if (
            node.command
            and self._ctx.agent.redacts
            and MARK in as_text(names["input"])
            and notice not in self._ctx.transcript.noticed
        ):
            await self._ctx.emit(Notice(notice))
        label = node.id if index is None else f"{node.id}[{index}]"
        for attempt in count(1):
            result = await self._child(f"{label}:{self._rounds[node.id]}:{attempt}", errand, tree, base)
            if result.error and result.error.code == AbandonedError.code:
                errand = errand._replace(prompt=errand.prompt.removesuffix(CUT_OFF) + CUT_OFF)
            elif result.error and (failures := failures + 1) <= node.retry:
                if f"{label}:{self._rounds[node.id]}:{attempt + 1}" not in self._ctx.transcript.children:
                    await self._ctx.emit(Notice(f"{label} failed, and is tried again: {result.error.message[:1000]}"))
                    await asyncio.sleep(min(FIRST_DELAY * 2 ** (failures - 1), LONGEST_DELAY))
            else:
                break
        if result.status == "max_budget":
            raise OverBudget
        if result.status != "success":
            why = result.error.message if result.error else f"{result.status}. {result.text[:1000]}".strip()
            raise GraphError(f"The node {label} failed: {why}")
        if tree and not node.gate and (node.id, self._rounds[node.id], "done") not in self._ctx.transcript.run.nodes:
            await self.worktrees.commit(tree, f"{label}: {' '.join(result.text.split())[:60]}".replace("\0", ""))
        return result

    async def _child(self, key: str, errand: Errand, tree: str | None, base: str | None) -> Result:
        ctx, log = self._ctx, self._ctx.transcript.children.get(key)
        if log and not log.run.unfinished and log.run.result:
            return log.run.result
        answers = len(log.run.answers) if log else 0
        if self._parked.get(key) == answers:
            raise Waiting
        async with self._slots:
            try:
                cwd = await self.worktrees.enter(tree, base if base != tree else None) if tree else None
                result = await ctx.run_errand(key, errand._replace(cwd=cwd))
            except (ConfigError, OSError) as error:
                raise GraphError(f"The node {errand.node} could not start: {error}") from None
        if result is None:
            self._parked[key] = answers
            raise Waiting
        return result


def _uses_worktrees(reference: str, saved: Mapping[str, AgentSpec]) -> bool:
    graph = saved[reference].graph
    below = {node.agent for node in graph.nodes if node.agent} if graph else ()
    return bool(graph and any(node.worktree for node in graph.nodes)) or any(_uses_worktrees(r, saved) for r in below)


def _value(result: Result) -> Any:
    return result.text if result.output is None else result.output


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else "\n\n".join(filter(None, map(as_text, parts)))
