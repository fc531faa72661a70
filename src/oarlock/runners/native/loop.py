"""The loop. It keeps nothing between steps but the log, so it starts anywhere that a run can stop."""

from oarlock.models.contract import Reply
from oarlock.protocol.content import TextBlock
from oarlock.protocol.errors import ContextFullError, StuckError
from oarlock.protocol.events import AssistantMessage, Notice, StepRetried, UserMessage
from oarlock.protocol.fold import Transcript
from oarlock.runners.contract import Emit, RunContext, TurnResult
from oarlock.runners.limits import OverBudget
from oarlock.runners.native import prompts
from oarlock.runners.native.calls import Begun, early_starts, settle_calls
from oarlock.runners.native.compaction import compact, is_nearly_full
from oarlock.runners.native.invocation import halting
from oarlock.runners.native.step import Caller, kept_blocks

MAX_CUT_OFFS = 3
MAX_PAUSES = 10
REPEATS_TO_WARN = 3
REPEATS_TO_STOP = 5


async def native(ctx: RunContext, emit: Emit) -> TurnResult:
    """The in-process agent, as a runner."""
    try:
        return await _steps(ctx, emit)
    except OverBudget:
        return TurnResult("max_budget")


async def _steps(ctx: RunContext, emit: Emit) -> TurnResult:
    log, max_turns, caller = ctx.transcript, ctx.agent.setup.spec.max_turns, Caller(ctx, emit)
    if log.run.started.compact is not None:
        if not log.run.compacted and not await compact(caller, "manual", log.run.started.compact):
            await emit(Notice("There is nothing to compact yet."))
        return TurnResult()
    begun: Begun = {}
    while True:
        if log.calls and not await settle_calls(ctx, emit, begun):
            return TurnResult("waiting")
        if halting(ctx).items() <= log.tool_state.items():
            return TurnResult("cancelled")
        if log.messages[-1].role == "assistant" and log.run.stops[-1] not in ("max_tokens", "pause_turn"):
            return TurnResult("refused" if log.run.stops[-1] == "refusal" else "success")
        if max_turns is not None and len(log.run.stops) >= max_turns:
            return TurnResult("max_turns")
        if nudge := _nudge(log):
            await emit(UserMessage((TextBlock(nudge),), "system"))
        await ctx.take_steering()
        reply = await _next_reply(caller)
        content = kept_blocks(reply, log)
        begun = await early_starts(ctx, content)
        starts = [invocation.start(verdict.input) for invocation, verdict in begun.values()]
        message = AssistantMessage(content, reply.stop_reason, caller.model.name, reply.usage, reply.cost_usd)
        await emit(message, *map(Notice, reply.notices), *starts)


async def _next_reply(caller: Caller) -> Reply:
    """Compact at most once: when the context is nearly full, or when the provider says that it is."""
    compacted = await is_nearly_full(caller) and await compact(caller, "auto")
    try:
        return await caller.reply()
    except ContextFullError as error:
        if compacted:
            raise
        await caller.emit(StepRetried(str(error)))
        if not await compact(caller, "refused"):
            raise
    return await caller.reply()


def _nudge(log: Transcript) -> str | None:
    """What to tell a model that is not getting on. Past the bounds, the run fails."""
    stops, role = log.run.stops, log.messages[-1].role
    if stops[-MAX_CUT_OFFS - 1 :].count("max_tokens") > MAX_CUT_OFFS:
        raise StuckError(
            f"The model ran into its output limit {MAX_CUT_OFFS + 1} times in a row. Raise max_tokens, or ask for less."
        )
    if stops[-MAX_PAUSES - 1 :].count("pause_turn") > MAX_PAUSES:
        raise StuckError(f"The provider paused the turn {MAX_PAUSES + 1} times in a row without finishing it.")
    if role == "assistant" and stops[-1] == "max_tokens":
        return prompts.CUT_OFF
    repeats = _repeats(log) if role == "tool" else 0
    if repeats >= REPEATS_TO_STOP:
        raise StuckError(f"The model made the same tool call, with the same result, {repeats} times in a row.")
    return prompts.REPEATING if repeats == REPEATS_TO_WARN else None


def _repeats(log: Transcript) -> int:
    """How many steps in a row made the last step's calls and got its results."""
    latest: dict[str, list[object]] = {}
    count = 0
    for index in range(len(log.messages) - 1, log.run.start, -1):
        message = log.messages[index]
        if message.role == "user":
            continue
        gist: list[object] = [(b.name, b.input) for b in message.content if b.type == "tool_call"]
        gist += [(b.text, b.files) for b in message.content if b.type == "tool_result"]
        if latest.setdefault(message.role, gist) != gist:
            break
        count += message.role == "assistant"
    return count
