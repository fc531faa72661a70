"""`runner_from_stream`: a whole runner from an async generator of plain events."""

import inspect
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, overload

import msgspec

from oarlock.protocol.content import Usage
from oarlock.protocol.errors import ConfigError, OarlockError, RunnerError
from oarlock.protocol.events import Spent, TokenSet
from oarlock.runners import plain
from oarlock.runners.contract import Capabilities, Emit, RunContext, Runner, TurnResult
from oarlock.runners.guarded import as_json, as_text
from oarlock.tools.metadata import ToolMeta

Stream = Callable[[RunContext], AsyncGenerator[Any, None]]


@overload
def runner_from_stream(
    stream: Stream, /, *, capabilities: Capabilities | None = None, tool_meta: Mapping[str, ToolMeta] | None = None
) -> Runner: ...
@overload
def runner_from_stream(
    *, capabilities: Capabilities | None = None, tool_meta: Mapping[str, ToolMeta] | None = None
) -> Callable[[Stream], Runner]: ...
def runner_from_stream(
    stream: Stream | None = None,
    /,
    *,
    capabilities: Capabilities | None = None,
    tool_meta: Mapping[str, ToolMeta] | None = None,
) -> Any:
    """Also a decorator. `stream(ctx)` yields `plain` events, and is closed when the run is cancelled."""
    if stream is None:
        return partial(runner_from_stream, capabilities=capabilities, tool_meta=tool_meta)
    if capabilities and capabilities.durable:
        raise ConfigError("A stream runner cannot be durable: a generator cannot be taken up by another process.")

    async def runner(ctx: RunContext, emit: Emit) -> TurnResult:
        ctx.recorder.tool_meta = tool_meta or {}
        return await _drain(ctx, stream(ctx))

    runner.__name__ = getattr(stream, "__name__", type(stream).__name__)
    vars(runner)["capabilities"] = capabilities or Capabilities()
    return runner


async def _drain(ctx: RunContext, items: Any) -> TurnResult:
    if not inspect.isasyncgen(items):
        getattr(items, "close", list)()
        raise RunnerError("runner_from_stream takes an async generator function: `async def` with `yield`.")
    ending, ctx.recorder.priced = TurnResult(), False
    try:
        async with aclosing(items):
            async for item in items:
                async with ctx.recorder.handling():
                    await record(ctx, event := _read(item))
                ending = TurnResult(event.status) if isinstance(event, plain.Stopped) else ending
        await ctx.recorder.flush()
    except Exception:
        with suppress(OarlockError):
            await ctx.recorder.flush(whole_only=True)
        raise
    finally:
        if not ctx.recorder.priced:
            with suppress(OarlockError):
                await ctx.emit(Spent("turn", ctx.agent.model.name, Usage(), None))
    return ending


def _read(item: Any) -> plain.Plain:
    if isinstance(item, str):
        return plain.TextDelta(item)
    try:
        if isinstance(item, plain.Plain):
            return msgspec.convert(msgspec.structs.asdict(item), type(item))
        found: plain.Plain = msgspec.convert(item, plain.Plain)
        return found
    except msgspec.ValidationError as error:
        raise RunnerError(f"The stream yielded {item!r:.200}, which is not a plain event: {error}.") from None


async def record(ctx: RunContext, event: plain.Plain) -> None:
    recorder = ctx.recorder
    match event:
        case plain.TextDelta(text):
            await recorder.say(text)
        case plain.TextBlock(text):
            await recorder.said(text)
        case plain.ThinkingDelta(text):
            await recorder.think(text)
        case plain.ToolCall(id, name, input):
            state = await recorder.call("stream", id, name, as_json(input))
            can = ctx.agent.capabilities
            if not (can.permissions or can.asks) and state.request is None and state.result is None:
                await recorder.start(state, state.call.input)
        case plain.ToolResult(id, output, is_error, diff):
            if (found := recorder.find(id)) is None:
                raise RunnerError(f"The stream yielded a result for {id!r:.100}, but no call with that id.")
            if found.result is None and not is_error:
                await recorder.start(found, found.call.input)
            await recorder.settle(found, as_text(output), is_error, diff)
        case plain.Session(token) if token != ctx.resume_token:
            await ctx.emit(TokenSet(token))
        case plain.Usage():
            recorder.priced = True
            usage = Usage(*msgspec.structs.astuple(event)[:4])
            await ctx.emit(Spent("turn", ctx.agent.model.name, usage, event.cost_usd))
        case plain.Error(message):
            raise RunnerError(message)
