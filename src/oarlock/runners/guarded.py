"""The gate for runners that keep their own state: each function here waits in place for a person."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec

from oarlock.permissions.decisions import Allow, Ask, Deny
from oarlock.protocol.access import Access
from oarlock.protocol.codec import encode
from oarlock.protocol.content import ToolResultBlock, ToolSpec
from oarlock.protocol.errors import OarlockError, ToolError
from oarlock.protocol.events import RequestOpened
from oarlock.protocol.fold import CallState
from oarlock.protocol.requests import Answer, Question, Request
from oarlock.runners.callbacks import call_back, describe
from oarlock.runners.contract import RunContext
from oarlock.runners.gate import AccessOf, Verdict, denial_text, judge_answer, judge_call, request_for
from oarlock.runners.native.invocation import Invocation, clipped, failed
from oarlock.runners.questions import request_to_ask
from oarlock.tools.contract import Tool, ToolContext, ToolReply

MAX_RESULT_CHARS = 100_000
NOT_MADE = "The agent gave up on this call before it was made."
GIVEN_UP = "The agent gave up on this call while it was running, so its outcome is unknown."


def as_json(value: Any) -> Any:
    """Plain data, with `str()` for what has no JSON form."""

    def other(item: Any) -> Any:
        return item.model_dump(mode="json") if hasattr(type(item), "model_dump") else str(item)

    return msgspec.json.decode(encode(msgspec.to_builtins(value, enc_hook=other, str_keys=True)))


def as_text(value: Any) -> str:
    return clipped(value if isinstance(value, str) else encode(as_json(value)).decode(), MAX_RESULT_CHARS)


async def ask_question(ctx: RunContext, question: Question, *, call_id: str = "") -> Answer:
    """Put a question to a person, for that call if one asks it. Raises ToolError where there is nobody to ask."""
    state = ctx.recorder.find(call_id) if call_id else None
    about = (state.call.id, state.call.name) if state else ()
    return await _answer(ctx, RequestOpened(request_to_ask(ctx, question, *about)))


async def request_tool_permission(
    ctx: RunContext,
    name: str,
    input: dict[str, Any],
    *,
    call_id: str = "",
    access: Access | AccessOf | None = None,
    diff: str | None = None,
) -> Allow | Deny:
    """Judge a call that the agent is about to make itself. On `Allow`, make it with `Allow.input`.

    `access` says what it would touch; without that it asks, unless a rule or a guard decides.
    """

    def access_of(given: dict[str, Any]) -> Access:
        if callable(access):
            return access(given)
        if access and given != state.call.input:
            raise ToolError("A guard changed the input, and this runner cannot say what the new one would touch.")
        return access or Access("guarded")

    async def preview(verdict: Verdict) -> ToolReply:
        return ToolReply(diff=diff if verdict.input == state.call.input else None)

    state = await ctx.recorder.call("gate", call_id, name, input := as_json(input))
    try:
        async with _tidied(ctx, state):
            verdict = await _permit(ctx, state, input, access_of, preview)
    except ToolError as error:
        await ctx.recorder.settle(state, str(error), True)
        return Deny(str(error))
    await ctx.recorder.start(state, verdict.input)
    return Allow(verdict.input)


async def call_tool(ctx: RunContext, name: str, input: dict[str, Any], *, call_id: str = "") -> ToolResultBlock:
    """Judge, run and log a call of one of the session's tools, `ctx.tools`. A denial is an error result."""
    return await _call(ctx, name, as_json(input), call_id, None)


def gate_tool(
    ctx: RunContext,
    function: Callable[..., Any],
    *,
    name: str | None = None,
    read_only: bool = False,
    needs_approval: bool = True,
    access: AccessOf | None = None,
) -> Callable[..., Awaitable[Any]]:
    """An async function with the same signature, whose calls are judged and logged. A denied one returns the reason."""
    signature, own_name = inspect.signature(function), name or function.__name__

    @functools.wraps(function)
    async def gated(*args: Any, **kwargs: Any) -> Any:
        once = _OneCall(own_name, function, signature.bind(*args, **kwargs))
        once.read_only, once.needs_approval, once.access_of = read_only, needs_approval, access
        result = await _call(ctx, own_name, once.input, "", once)
        # What a hook has changed or withheld must not reach the model by way of the original.
        hooked = ctx.agent.hooks.get("PostToolUseFailure" if once.error else "PostToolUse")
        if once.text is None or (hooked and result.text != once.text):
            return result.text
        if once.error:
            raise once.error
        return once.value

    gated.__name__ = own_name
    return gated


class _OneCall(Tool):
    """Keeps the caller's own objects, both the arguments that no guard changed and what the function returns."""

    max_result_chars = MAX_RESULT_CHARS
    access_of: AccessOf | None = None

    def __init__(self, name: str, function: Callable[..., Any], bound: inspect.BoundArguments) -> None:
        self.spec = ToolSpec(name, "", {})
        self._function, self._bound = function, bound
        parameters = bound.signature.parameters.values()
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), "")
        self._given = {**bound.arguments, **bound.arguments.get(self._rest, {})}
        self._given.pop(self._rest, None)
        self.input: dict[str, Any] = as_json(self._given)
        self.value: Any = None
        self.text: str | None = None
        self.error: Exception | None = None

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        return self.access_of(input) if self.access_of else super().access(input, ctx)

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        bound, named = self._bound, self._bound.signature.parameters
        given = {key: self._given[key] if self.input.get(key, ...) == new else new for key, new in input.items()}
        rest = {key: given.pop(key) for key in list(given) if key not in named}
        bound.arguments = given | ({self._rest: rest} if self._rest else {})
        try:
            self.value = await call_back(functools.partial(self._function, *bound.args, **(bound.kwargs | rest)))
        except Exception as error:
            self.error, self.text = error, describe(error)
            raise
        self.text = self.value if isinstance(self.value, str) else encode(as_json(self.value)).decode()
        return ToolReply(self.text)


async def _call(ctx: RunContext, name: str, input: dict[str, Any], call_id: str, own: Tool | None) -> ToolResultBlock:
    state = await ctx.recorder.call("gate", call_id, name, input)
    async with _tidied(ctx, state):
        try:
            invocation = Invocation(ctx, state.call, own)
            verdict = await _permit(ctx, state, input, invocation.access, invocation.preview)
        except ToolError as error:
            await ctx.recorder.settle(state, str(error), True)
        else:
            await ctx.recorder.start(state, verdict.input)
            ctx.recorder.claim_result(state)
            while state.result is None:
                seen = len(ctx.root.run.answers)
                await Invocation(ctx, state.call, own).run(verdict, state, ctx.emit)
                if state.result is None:
                    await ctx.wait_for_answer(state.call.id, seen)
    assert state.result
    return state.result


@asynccontextmanager
async def _tidied(ctx: RunContext, state: CallState) -> AsyncIterator[None]:
    """A framework may give up on one call, as at its own time-out, while the run goes on."""
    try:
        yield
    except asyncio.CancelledError:
        with suppress(OarlockError):
            if not ctx.cancelled.is_set():
                await ctx.withdraw(state.call.id)
                ctx.recorder.claim_result(state)
                await ctx.emit(failed(state.call, GIVEN_UP if state.started is not None else NOT_MADE))
        raise


async def _permit(
    ctx: RunContext,
    state: CallState,
    input: dict[str, Any],
    access_of: AccessOf,
    preview: Callable[[Verdict], Awaitable[ToolReply]],
) -> Verdict:
    """Raises ToolError unless the call may be made."""
    call = state.call
    if not (call.name in ctx.tools or ctx.agent.offers(call.name)):
        raise ToolError(denial_text(Deny(f"{call.name} is not among the allowed tools.")))
    verdict = await judge_call(ctx, call.id, call.name, input, access_of)
    if isinstance(verdict.decision, Ask):
        shown = await preview(verdict)
        request = request_for(ctx, call.id, call.name, verdict, shown.diff)
        verdict = judge_answer(ctx, request, await _answer(ctx, RequestOpened(request, shown.state)), access_of)
    if isinstance(verdict.decision, Deny):
        raise ToolError(denial_text(verdict.decision))
    return verdict


async def _answer(ctx: RunContext, opened: RequestOpened) -> Answer:
    request: Request = opened.request
    try:
        await ctx.emit(opened)
        while request.id not in (answers := ctx.root.run.answers):
            await ctx.wait_for_answer(request.call_id or request.id, len(answers))
    except asyncio.CancelledError:
        if not ctx.cancelled.is_set():
            await ctx.withdraw(request.id)
        raise
    return answers[request.id]
