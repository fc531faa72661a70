"""Subagents: child runs in sessions of their own, which share the root's log, guards and budget."""

import dataclasses

from msgspec.structs import replace

from oarlock.protocol.content import TextBlock
from oarlock.protocol.errors import ToolError
from oarlock.protocol.events import ChildEvent, Event, Notice, Result, RunStarted, UserMessage
from oarlock.protocol.ids import new_id
from oarlock.runners.contract import Agent, Errand
from oarlock.runners.gate import policy_of
from oarlock.runners.hooks import advice
from oarlock.runners.native.loop import native
from oarlock.runtime.context import Context
from oarlock.runtime.endings import ending, stamped
from oarlock.runtime.turn import take_turn
from oarlock.tools.builtin.delegation import SAVED


async def run_child(parent: Context, call_id: str, name: str, prompt: str) -> Result | None:
    own, delegates = parent.transcript, parent.scope.binding.delegates
    depth = list(own.lineage()).index(own.scope) + 1
    saved = name.removeprefix(SAVED) if name.startswith(SAVED) else None
    if name not in delegates and saved not in parent.agent.setup.saved:
        raise ToolError(f"There is no subagent {name!r}. Choose from: {', '.join(delegates)}.")
    if call_id not in own.children:
        _count(parent, 0 if saved else depth)
    if saved:
        return await parent.run_errand(call_id, Errand(saved, prompt))
    if call_id not in own.children:
        await start_child(parent, call_id, name, [RunStarted(), UserMessage((TextBlock(prompt),))], prompt)
    log = own.children[call_id]
    if log.run.unfinished:
        result, _ = await take_turn(Context(parent.tree, parent.scope, _child_agent(parent, name, depth), log))
        if result.status == "waiting":
            return None
        await parent.tree.journal.conclude(lambda: ending(log, result), give_up=False)
    return log.run.result


def _count(parent: Context, depth: int) -> None:
    counts, spec, scope = parent.tree.children, parent.agent.setup.spec, parent.transcript.scope
    started = max(counts.get(scope.session_id, 0), scope.descendants)
    if started >= spec.max_subagents:
        raise ToolError(
            f"This run has started {spec.max_subagents} subagents, which is its limit. Do the rest yourself."
        )
    if depth > spec.max_subagent_depth:
        raise ToolError(f"Subagents may only go {spec.max_subagent_depth} levels deep. Do this yourself.")
    counts[scope.session_id] = started + 1


async def start_child(parent: Context, call_id: str, name: str, opening: list[Event], prompt: str | None) -> None:
    """With a `prompt`, the SubagentStart hooks have their say."""
    ids = {"session_id": new_id("ses"), "run_id": new_id("run")}
    data = parent.hook_input("SubagentStart", agent=name, call_id=call_id, prompt=prompt or "", **ids)
    texts, failures = await advice({} if prompt is None else parent.agent.hooks, data)
    events = [*opening, *map(Notice, failures), *(UserMessage((TextBlock(text),), "hook") for text in texts)]
    await _commit(parent, call_id, name, stamped(events, **ids))


async def _commit(parent: Context, call_id: str, name: str, events: list[Event]) -> None:
    depth, root = len(list(parent.transcript.lineage())), parent.root
    wrapped = [ChildEvent(name, call_id, parent.session_id, depth, event) for event in events]
    await parent.tree.journal.commit(stamped(wrapped, root.session_id, root.run.id))


async def begin_child(parent: Context, call_id: str, name: str, prompt: str) -> Context:
    await start_child(parent, call_id, name, [RunStarted(), UserMessage((TextBlock(prompt),))], None)
    agent = dataclasses.replace(parent.agent, name=name)
    return Context(parent.tree, parent.scope, agent, parent.transcript.children[call_id])


def _child_agent(ctx: Context, name: str, depth: int) -> Agent:
    binding, parent = ctx.scope.binding, ctx.agent
    definition, model, only, never = binding.delegates[name]
    spec = parent.setup.spec
    pool = parent.tools if only is None else {**binding.agent.tools, **binding.private}
    left_out = ("ExitPlanMode", "Agent") if depth >= spec.max_subagent_depth else ("ExitPlanMode",)

    def offers(tool: str) -> bool:
        """Its own subagents are bound by this too."""
        return (depth == 1 or parent.offers(tool)) and not any(r.names(tool) and not r.specifier for r in never)

    def kept(tool: str) -> bool:
        return tool not in left_out and offers(tool)

    spec = replace(
        spec,
        system_prompt=definition.prompt or spec.system_prompt,
        effort=definition.effort or (None if model else spec.effort),
        max_turns=definition.max_turns or spec.max_turns,
        output_schema=None,
        permission_mode=policy_of(ctx).mode,
    )
    denials = tuple(rule for rule in never if rule.specifier)
    return dataclasses.replace(
        parent,
        name=name,
        runner=native,
        offers=offers,
        never=(*parent.never, *never),
        setup=replace(parent.setup, spec=spec),
        model=model or parent.model,
        tools={n: t for n, t in pool.items() if kept(n) and (only is None or any(rule.names(n) for rule in only))},
        spare_tools={n: t for n, t in parent.spare_tools.items() if kept(n)},
        output=None,
        policy=dataclasses.replace(parent.policy, rules=parent.policy.rules + denials),
    )
