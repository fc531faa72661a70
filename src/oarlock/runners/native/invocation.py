"""One call of one tool. Whatever the tool raises or returns, the model gets one bounded result."""

import asyncio
import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oarlock.protocol.access import Access
from oarlock.protocol.codec import encode
from oarlock.protocol.content import ToolCallBlock
from oarlock.protocol.errors import ToolError
from oarlock.protocol.events import ToolResult, ToolStarted
from oarlock.runners.callbacks import describe
from oarlock.runners.contract import Emit, RunContext
from oarlock.tools.contract import ToolContext, ToolReply

MAX_RESULT_CHARS = 100_000
MAX_STREAMED_CHARS = 200_000

logger = logging.getLogger("oarlock")


def failed(call: ToolCallBlock, text: str) -> ToolResult:
    return ToolResult(call.id, call.name, _clipped(text), is_error=True)


class Invocation:
    """Raises ToolError for a call that cannot be made."""

    def __init__(self, ctx: RunContext, call: ToolCallBlock) -> None:
        tools = ctx.agent.tools
        if call.invalid:
            raise ToolError(f"The call was not run. {call.invalid}")
        if call.name not in tools:
            raise ToolError(f"There is no tool named {call.name!r}. The tools are: {', '.join(tools) or 'none'}.")
        self._ctx, self._call, self._tool = ctx, call, tools[call.name]
        self._may_stream = MAX_STREAMED_CHARS
        self.repeatable = self._tool.read_only or self._tool.idempotent
        self._context = ToolContext(
            session_id=ctx.session_id,
            run_id=ctx.run_id,
            call_id=call.id,
            cwd=Path(ctx.agent.setup.cwd),
            env=ctx.agent.env,
            state=ctx.transcript.tool_state,
            offered=frozenset(tools),
            hidden=ctx.agent.policy.hidden,
            write=self._write,
        )

    def access(self, input: dict[str, Any]) -> Access:
        with self._as_tool_error():
            return self._tool.access(copy.deepcopy(input), self._context)

    async def preview(self, input: dict[str, Any]) -> ToolReply:
        with self._as_tool_error():
            return await self._tool.preview(copy.deepcopy(input), self._context)

    async def run(self, input: dict[str, Any], emit: Emit) -> None:
        call = self._call
        await emit(ToolStarted(call.id, call.name, input))
        try:
            with self._as_tool_error():
                reply = await self._tool.run(copy.deepcopy(input), self._context)
                encode(reply.state)
                files = tuple(map(self._ctx.keep, reply.files))
                result = ToolResult(
                    call.id, call.name, _clipped(reply.text), reply.is_error, files, reply.diff, reply.state
                )
        except ToolError as error:
            result = failed(call, str(error))
        finally:
            self._may_stream = 0
        await emit(result)

    def _write(self, text: str) -> None:
        if text := text[: self._may_stream]:
            self._may_stream -= len(text)
            self._ctx.show(self._call.id, text)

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
            logger.info("Tool %s raised", self._call.name, exc_info=True)
            raise ToolError(describe(error)) from error


def _clipped(text: str) -> str:
    if len(text) <= MAX_RESULT_CHARS:
        return text
    half = MAX_RESULT_CHARS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters cut]\n{text[-half:]}"
