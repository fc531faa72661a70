"""One call of one tool. Whatever the tool raises or returns, the model gets one bounded result."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from oarlock.permissions.policy import Call
from oarlock.protocol.access import Access
from oarlock.protocol.blanking import MARK, blanked, blanked_at_cuts, blanked_traceback
from oarlock.protocol.codec import encode, well_formed
from oarlock.protocol.content import FileChange, ToolCallBlock
from oarlock.protocol.errors import ToolError
from oarlock.protocol.events import Event, RequestOpened, Result, ToolResult, ToolStarted
from oarlock.protocol.fold import CallState
from oarlock.protocol.requests import Answer, Question
from oarlock.runners import tracing
from oarlock.runners.callbacks import describe
from oarlock.runners.contract import Emit, RunContext
from oarlock.runners.gate import Verdict
from oarlock.runners.hooks import filtered
from oarlock.runners.limits import context_window
from oarlock.runners.questions import request_to_ask
from oarlock.tools.builtin.base import fingerprint
from oarlock.tools.builtin.output import shortened
from oarlock.tools.contract import Attachment, Parked, Tool, ToolContext, ToolReply
from oarlock.tools.metadata import resolve_tool_meta

MAX_KEPT_CHARS = 20_000_000
MAX_WHOLE_CHARS = 10_000_000
MAX_STREAMED_CHARS = 200_000
#: However small the model's window, a result of this size goes whole.
SHORT_RESULT_CHARS = 2000

logger = logging.getLogger("oarlock")
_folder = lru_cache(maxsize=64)(Path)


def offered(ctx: RunContext) -> Mapping[str, Tool]:
    agent, state = ctx.agent, ctx.transcript.tool_state
    wanted = {name: tool for name, tool in agent.spare_tools.items() if f"offer:{name}" in state}
    return {**agent.tools, **wanted} if wanted else agent.tools


def failed(call: ToolCallBlock, text: str, state: dict[str, Any] | None = None) -> ToolResult:
    return ToolResult(call.id, call.name, clipped(text, Tool.max_result_chars), is_error=True, state=state or {})


def halting(ctx: RunContext) -> dict[str, Any]:
    """As a result's `state`, it ends the run before its next step, also after a crash."""
    return {"halted": ctx.run_id}


class Invocation:
    """Raises ToolError for a call that cannot be made."""

    def __init__(self, ctx: RunContext, call: ToolCallBlock, own: Tool | None = None) -> None:
        tools = {call.name: own} if own else offered(ctx)
        if call.invalid:
            raise ToolError(f"The call was not run. {call.invalid}")
        if call.name not in tools:
            raise ToolError(f"There is no tool named {call.name!r}. The tools are: {', '.join(tools) or 'none'}.")
        self._ctx, self._call, self.tool = ctx, call, tools[call.name]
        self._may_stream = MAX_STREAMED_CHARS
        self._asked = 0
        self.repeatable = self.tool.read_only or self.tool.idempotent
        self._offered = frozenset(tools)

    def _context(self, **given: Any) -> ToolContext:
        """Not kept, as it refers back to this: a call would leave a cycle for the collector."""
        ctx, call = self._ctx, self._call
        context = ToolContext(
            session_id=ctx.session_id,
            run_id=ctx.run_id,
            call_id=call.id,
            root_run_id=ctx.root.run.id,
            metadata=MappingProxyType(ctx.agent.setup.metadata),
            cwd=_folder(ctx.agent.setup.cwd),
            env=ctx.agent.env,
            state=ctx.transcript.tool_state,
            offered=self._offered,
            hidden=ctx.agent.policy.is_private,
            write=self._write,
            ask=self._ask,
            delegate=self._delegate,
            load_blob=ctx.load_blob,
            confine=ctx.agent.confine,
            jobs=ctx.jobs,
        )
        return replace(context, **given)

    def access(self, input: dict[str, Any]) -> Access:
        agent = self._ctx.agent
        # A call is made from the log, and a model may copy what it has read: the mark would replace the real value.
        if agent.redacts and not self.tool.read_only and MARK in blanked(encode(input).decode(), agent.secrets):
            raise ToolError(
                f"The call was not made: it holds a stored secret, or {MARK} in its place. Leave that part out."
            )
        with self._as_tool_error():
            return self.tool.access(to_builtins(input), self._context())

    async def preview(self, verdict: Verdict) -> ToolReply:
        try:
            with self._as_tool_error():
                return self._blanked(await self.tool.preview(to_builtins(verdict.input), self._context()))
        except ToolError:
            # Why an edit would fail says something about the file, which may be none of the model's business.
            if verdict.grant and not self._ctx.agent.policy.outside(verdict.access):
                raise
            return ToolReply()

    def start(self, input: dict[str, Any]) -> ToolStarted:
        return ToolStarted(self._call.id, self._call.name, input, *resolve_tool_meta(self._call.name, input))

    async def run(self, verdict: Verdict, state: CallState, emit: Emit) -> None:
        """Emits its result; or, if it has to wait for a person, only its questions."""
        ctx, call, input = self._ctx, self._call, verdict.input
        if state.started is None:
            await emit(self.start(input))
        hidden = ctx.agent.policy.hidden_from(Call(call.name, input, verdict.access))
        try:
            try:
                with self._as_tool_error(), tracing.in_tool(call.id, call.name, input):
                    env, secrets = await ctx.agent.unseal(self.tool.secrets)
                    context = self._context(hidden=hidden, env=env, secrets=secrets)
                    reply = await self.tool.run(to_builtins(input), context)
                    encode(reply.state)
            except Parked as parked:
                requests = [request_to_ask(ctx, question, call.id, call.name) for question in parked.questions]
                return await emit(*map(RequestOpened, requests)) if requests else None
        except ToolError as error:
            reply = ToolReply(str(error), is_error=True)
        finally:
            self._may_stream = 0
        return await emit(*await self._events(reply, input))

    async def _events(self, reply: ToolReply, input: dict[str, Any]) -> list[Event]:
        ctx, call, additions, halts = self._ctx, self._call, list[str](), False
        if ctx.agent.hooks:
            about = {"call_id": call.id, "tool": call.name, "input": input, "output": reply.text}
            data = ctx.hook_input("PostToolUseFailure" if reply.is_error else "PostToolUse", **about)
            text, additions, refusal, halts = await filtered(ctx.agent.hooks, data, "output")
            reply = replace(reply, text=text)
            if refusal is not None:
                reply = replace(
                    reply, text=f"The call ran, but its result is withheld. {refusal}", files=(), is_error=True
                )
        reply = self._blanked(reply)
        if ctx.agent.whole_results and len(reply.text) > MAX_WHOLE_CHARS:
            reply = replace(reply, text=f"Its result is longer than {MAX_WHOLE_CHARS:,} characters.", is_error=True)
        text, state = reply.text, dict[str, Any]({"is_json": True} if ctx.agent.whole_results and reply.is_json else {})
        if len(text) > SHORT_RESULT_CHARS and not ctx.agent.whole_results:
            text, state = await self._bounded(text)
        change = None
        if file := reply.replaced:
            change = FileChange(file.path, None if file.before is None else self._kept(file.before), file.after)
        text, files = "\n\n".join([text, *additions]), tuple(map(ctx.keep, reply.files))
        state |= halting(ctx) if halts else {}
        result = ToolResult(call.id, call.name, text, reply.is_error, files, reply.diff, change, reply.state | state)
        return [reply.spent, result] if reply.spent else [result]

    def _blanked(self, reply: ToolReply) -> ToolReply:
        secrets = self._ctx.agent.secrets
        return replace(
            reply, text=blanked_at_cuts(reply.text, secrets), diff=reply.diff and blanked_at_cuts(reply.diff, secrets)
        )

    def _kept(self, old: bytes) -> str:
        """A file that holds a key is not copied into the store, and so cannot be rewound."""
        if any(secret.encode(errors="replace") in old for secret in self._ctx.agent.secrets):
            return fingerprint(old)
        return self._ctx.keep(Attachment("", "", old)).blob

    async def _bounded(self, text: str) -> tuple[str, dict[str, Any]]:
        ctx, agent = self._ctx, self._ctx.agent
        # As many characters as the window has tokens come to about a quarter of it.
        window = await context_window(ctx, agent.model) or MAX_KEPT_CHARS
        if len(text) <= (limit := min(self.tool.max_result_chars, max(window, SHORT_RESULT_CHARS))):
            return text, {}
        text = well_formed(clipped(text, MAX_KEPT_CHARS))
        if len(text) <= limit or ("ReadOutput" not in agent.tools and "ReadOutput" not in agent.spare_tools):
            return clipped(text, limit), {}
        return shortened(text, limit, ctx.keep(Attachment("output", "text/plain", text.encode())).blob)

    def _write(self, text: str) -> None:
        if text := text[: self._may_stream]:
            self._may_stream -= len(text)
            self._ctx.show(self._call.id, text)

    def _ask(self, *questions: Question) -> list[Answer]:
        if not self.repeatable:
            raise ToolError(f"{self._call.name} may not ask: it would run twice, and is not read_only or idempotent.")
        log, first = self._ctx.transcript, self._asked
        self._asked += len(questions)
        if not (requests := log.calls[self._call.id].questions[first : self._asked]) and questions:
            raise Parked(*questions)
        if [request.question for request in requests] != [question.text for question in questions]:
            raise ToolError(f"{self._call.name} asked other questions than the first time, so the answers do not fit.")
        if any(request.id not in log.run.answers for request in requests):
            raise Parked
        return [log.run.answers[request.id] for request in requests]

    async def _delegate(self, name: str, prompt: str) -> Result:
        if not self.repeatable:
            raise ToolError(f"{self._call.name} may not delegate: it is not read_only or idempotent.")
        if (result := await self._ctx.run_child(self._call.id, name, prompt)) is None:
            raise Parked
        return result

    @contextmanager
    def _as_tool_error(self) -> Iterator[None]:
        try:
            yield
        except ToolError:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            secrets = self._ctx.agent.secrets
            if logger.isEnabledFor(logging.INFO):
                logger.info("Tool %s raised\n%s", self._call.name, blanked_traceback(error, secrets))
            raise ToolError(blanked(describe(error), secrets)) from error


def clipped(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters cut]\n{text[-half:]}"
