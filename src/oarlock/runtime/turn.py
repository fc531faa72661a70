"""One turn of a run, a root's or a child's: the runner, and then whatever may send it back to work."""

import asyncio
import logging
from typing import Any, NamedTuple

from oarlock.protocol.content import TextBlock
from oarlock.protocol.errors import OarlockError, OutputError, StuckError
from oarlock.protocol.events import Failure, Result, UserMessage
from oarlock.runners.callbacks import describe
from oarlock.runners.hooks import objection
from oarlock.runners.native.loop import native
from oarlock.runtime.context import Context
from oarlock.runtime.endings import result_of

MAX_REPAIRS = 3
MAX_SENT_BACK = 25

logger = logging.getLogger("oarlock")


class Outcome(NamedTuple):
    """`output` is the typed value, whose JSON form the result has."""

    result: Result
    output: Any = None


async def take_turn(ctx: Context) -> Outcome:
    """Whatever the runner raises becomes a result with status `error`."""
    try:
        while (outcome := await _attempt(ctx)) is None:
            pass
        return outcome
    except (Exception, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if ctx.tree.journal.failure or (task and task.cancelling()):
            raise
        return failure(ctx, error)
    finally:
        ctx.close()


def failure(ctx: Context, error: BaseException) -> Outcome:
    if not isinstance(error, OarlockError):
        logger.error("Run %s failed", ctx.run_id, exc_info=error)
    code = error.code if isinstance(error, OarlockError) else "error"
    return Outcome(result_of(ctx.transcript, "error", error=Failure(code, describe(error))))


async def _attempt(ctx: Context) -> Outcome | None:
    log, agent = ctx.transcript, ctx.agent
    turn = await native(ctx, ctx.emit)
    outcome = Outcome(result_of(log, turn.status, turn.text))
    if turn.status != "success" or log.run.started.compact is not None:
        return outcome
    if await ctx.take_steering():
        return None
    if agent.output:
        try:
            typed, plain = agent.output.parse(outcome.result.text)
        except ValueError as error:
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
    if sent_back >= MAX_SENT_BACK:
        raise StuckError(f"A {data.event} hook sent the agent back {MAX_SENT_BACK} times. It still says: {reason}")
    await ctx.emit(UserMessage((TextBlock(reason),), "stop_hook"))
    return None
