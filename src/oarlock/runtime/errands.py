"""Child runs with options of their own: the nodes of a graph, and saved agents that are called as tools."""

import asyncio

from msgspec.structs import replace

from oarlock.protocol.content import Block, TextBlock
from oarlock.protocol.errors import AbandonedError, RunnerError
from oarlock.protocol.events import Configured, Event, Notice, Result, UserMessage
from oarlock.runners.contract import Errand
from oarlock.runners.gate import policy_of
from oarlock.runtime.context import Context, Scope
from oarlock.runtime.endings import addressed, ending, failed, run_started
from oarlock.runtime.nesting import bind_child
from oarlock.runtime.resources import Resources
from oarlock.runtime.subagents import start_child
from oarlock.runtime.turn import SILENT, take_turn


async def run_errand(parent: Context, key: str, errand: Errand) -> Result | None:
    log, journal = parent.transcript.children.get(key), parent.tree.journal
    if log and not log.run.unfinished:
        return log.run.result
    began_on = log.setup.spec.model if log and log.setup else None
    binding = bind_child(parent.scope.binding, parent.agent, policy_of(parent), errand, began_on)
    agent, resumed = binding.agent, log is not None
    # The root's setup has the saved agents.
    setup = replace(agent.setup, saved={})
    if log is None:
        said = (TextBlock(errand.prompt),) if errand.prompt.strip() or not errand.files else ()
        content: tuple[Block, ...] = (*errand.files, *said)
        opening: list[Event] = [run_started(setup, node=errand.node), Configured(setup), UserMessage(content)]
        opening += [Notice(text) for text in dict.fromkeys(binding.notices) if text not in parent.root.noticed]
        await start_child(parent, key, agent.name, opening, errand.prompt if isinstance(errand.agent, str) else None)
        log = parent.transcript.children[key]
    elif setup != log.setup:
        await journal.commit(addressed([Configured(setup)], log))
    if resumed and not agent.capabilities.durable:
        result = failed(log, AbandonedError(f"Its process stopped, and {setup.spec.runner} cannot go on in another."))
    else:
        resources = Resources()
        try:
            result = await _turn(Context(parent.tree, Scope(binding, resources), agent, log))
        finally:
            resources.close_soon()
            await resources.closed()
    if result.status == "waiting":
        return None
    await journal.conclude(lambda: ending(log, result), give_up=False)
    return log.run.result


async def _turn(ctx: Context) -> Result:
    log, seconds = ctx.transcript, ctx.agent.capabilities.idle_timeout
    if seconds is None:
        return (await take_turn(ctx, connect=True)).result
    turn, loop = asyncio.create_task(take_turn(ctx, connect=True)), asyncio.get_running_loop()
    try:
        heard, at = log.seq, loop.time()
        while not (await asyncio.wait([turn], timeout=seconds / 10))[0]:
            if log.seq != heard or log.calls or log.open_requests:
                heard, at = log.seq, loop.time()
            elif loop.time() - at >= seconds:
                return failed(log, RunnerError(SILENT.format(seconds)))
        return turn.result().result
    finally:
        turn.cancel()
        await asyncio.wait([turn])
