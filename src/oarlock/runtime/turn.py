"""One turn of a run, a root's or a child's: the runner, and then whatever may send it back to work."""

import asyncio
import inspect
import logging
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from oarlock.protocol.blanking import blanked_traceback
from oarlock.protocol.content import TextBlock
from oarlock.protocol.errors import HookError, OarlockError, OutputError, RunnerError, StuckError
from oarlock.protocol.events import AssistantMessage, Event, Failure, Notice, Result, Status, ToolResult, UserMessage
from oarlock.runners.callbacks import describe
from oarlock.runners.contract import TurnResult
from oarlock.runners.guarded import as_json
from oarlock.runners.hooks import objection
from oarlock.runners.limits import over_budget
from oarlock.runners.native.loop import native
from oarlock.runtime.context import Context
from oarlock.runtime.endings import result_of

MAX_REPAIRS = 3
MAX_SENT_BACK = 25
NO_RESULT = "The runner reported no result for this call, so its outcome is unknown."
SILENT = "The runner was silent for {:g} s, and was stopped."

logger = logging.getLogger("oarlock")


class Outcome(NamedTuple):
    """`output` is the typed value, whose JSON form the result has."""

    result: Result
    output: Any = None


async def take_turn(ctx: Context, *, connect: bool = False) -> Outcome:
    """Whatever the runner raises becomes a result with status `error`. `connect` starts the MCP servers first."""
    services, agent = ctx.scope.binding.services, ctx.agent
    if services.tracer is None:
        return await _outcome(ctx, connect)
    with services.tracer.turn(ctx.transcript, agent.setup, services.host_id, agent.secrets) as ctx.span:
        outcome = await _outcome(ctx, connect)
        ctx.span.ended(outcome.result)
        return outcome


async def _outcome(ctx: Context, connect: bool) -> Outcome:
    try:
        if connect:
            binding, resources = ctx.scope
            if notices := await binding.connect(resources):
                await ctx.emit(*map(Notice, notices))
            ctx.agent = binding.agent
        while (outcome := await _attempt(ctx)) is None:
            pass
        return outcome
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if ctx.tree.journal.failure or (task and task.cancelling()):
            raise
        return _failure(ctx, error)
    finally:
        ctx.close()


def _failure(ctx: Context, error: BaseException) -> Outcome:
    if not isinstance(error, OarlockError):
        logger.error("Run %s failed\n%s", ctx.run_id, blanked_traceback(error, ctx.agent.secrets))
    code = error.code if isinstance(error, OarlockError) else "error"
    return Outcome(result_of(ctx.transcript, "error", error=Failure(code, describe(error))))


async def _call_runner(ctx: Context) -> TurnResult:
    """Holds the runner to its contract, and logs what it left open or only returned."""
    agent, log = ctx.agent, ctx.transcript
    if agent.runner is native:
        return await native(ctx, ctx.emit)
    free = agent.capabilities.free
    if not free and await over_budget(ctx):
        return TurnResult("max_budget")
    ctx.begin_turn()
    before = len(log.messages) - (free and log.messages[-1].role == "assistant")
    called = agent.runner(ctx, ctx.emit)
    turn = await called if inspect.isawaitable(called) else None
    if ctx.cancelled.is_set():
        raise asyncio.CancelledError
    await ctx.settled()
    if not isinstance(turn, TurnResult) or turn.status not in get_args(Status) or not isinstance(turn.text, str | None):
        raise RunnerError(f"A runner is an async function that returns a TurnResult, and this one gave {turn!r:.200}.")
    if turn.status == "error":
        raise RunnerError(turn.text or "The runner failed, and gave no reason.")
    if turn.status == "waiting":
        if not (agent.capabilities.durable and (log.open_requests or log.run.answers)):
            raise RunnerError("Only a durable runner that has opened a request may return `waiting`.")
        return turn
    if turn.output is not None:
        turn = replace(turn, output=as_json(turn.output))
    text = "".join(log.partial_text)
    unsaid = text or all(message.role != "assistant" for message in log.messages[before:])
    events: list[Event] = [ToolResult(id, name, NO_RESULT, True) for id, name in ctx.emitted.open_calls.items()]
    if unsaid and (text := turn.text or text):
        events.append(AssistantMessage((TextBlock(text),), model=agent.model.name, cost_usd=0.0 if free else None))
    if events:
        await ctx.emit(*events)
    return turn


async def _attempt(ctx: Context) -> Outcome | None:
    log, agent = ctx.transcript, ctx.agent
    turn = await _call_runner(ctx)
    outcome = Outcome(result_of(log, turn.status, turn.text, output=turn.output), turn.output)
    if turn.status != "success" or log.run.started.compact is not None:
        return outcome
    if await ctx.take_steering():
        return None
    if agent.output:
        try:
            typed, plain = agent.output.parse(outcome.result.text)
        except ValueError as error:
            if agent.setup.spec.graph:
                raise OutputError(f"The graph's output does not fit its schema: {error}") from None
            if log.run.told["repair"] >= MAX_REPAIRS:
                raise OutputError(f"The answer does not fit output_type after {MAX_REPAIRS} repairs: {error}") from None
            text = f"Your answer does not fit the schema: {error}\nGive the whole answer again, as JSON alone."
            await ctx.emit(UserMessage((TextBlock(text),), "repair"))
            return None
        outcome = Outcome(result_of(log, "success", turn.text, output=plain), typed)
    sent_back = log.run.told["stop_hook"]
    data = ctx.hook_input("SubagentStop" if agent.name else "Stop", result=outcome.result, sent_back=sent_back)
    if (reason := await objection(agent.hooks, data)) is None:
        return outcome
    if agent.setup.spec.graph:
        raise HookError(f"A graph cannot be sent back to work, and a {data.event} hook says: {reason}")
    if sent_back >= MAX_SENT_BACK:
        raise StuckError(f"A {data.event} hook sent the agent back {MAX_SENT_BACK} times. It still says: {reason}")
    await ctx.emit(UserMessage((TextBlock(reason),), "stop_hook"))
    return None
