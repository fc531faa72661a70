"""The loop. It keeps nothing between steps but the log, so it starts anywhere that a run can stop."""

from typing import Any

from oarlock.protocol.content import TextBlock
from oarlock.protocol.errors import StuckError
from oarlock.protocol.events import PrefixSet, UserMessage
from oarlock.protocol.fold import Transcript
from oarlock.runners.contract import Emit, RunContext, TurnResult
from oarlock.runners.native import prompts
from oarlock.runners.native.calls import settle_calls
from oarlock.runners.native.step import take_step

MAX_CUT_OFFS = 3
MAX_PAUSES = 10
REPEATS_TO_WARN = 3
REPEATS_TO_STOP = 5


async def native(ctx: RunContext, emit: Emit) -> TurnResult:
    log, max_turns = ctx.transcript, ctx.agent.setup.spec.max_turns
    cache: dict[str, Any] = {}
    prefix = await _set_prefix(ctx, emit)
    while True:
        if log.calls and not await settle_calls(ctx, emit):
            return TurnResult("waiting")
        if log.messages[-1].role == "assistant" and log.run.stops[-1] not in ("max_tokens", "pause_turn"):
            return TurnResult("refused" if log.run.stops[-1] == "refusal" else "success")
        if max_turns is not None and len(log.run.stops) >= max_turns:
            return TurnResult("max_turns")
        if nudge := _nudge(log):
            await emit(UserMessage((TextBlock(nudge),), "system"))
        await take_step(ctx, emit, prefix, cache)


async def _set_prefix(ctx: RunContext, emit: Emit) -> PrefixSet:
    """Keep the logged prefix where it still holds: a new one costs the prompt cache and the model's thinking."""
    log, agent = ctx.transcript, ctx.agent
    old = log.prefix
    system = old.system if old and not log.prefix_outdated else prompts.system_prompt(agent)
    tools = tuple(tool.spec for tool in agent.tools.values())
    if old is None or (old.model, old.system, old.tools) != (agent.model.name, system, tools):
        await emit(PrefixSet(agent.model.name, system, tools))
    assert log.prefix
    return log.prefix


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
