"""Calling the model: the prefix, streaming into the log, retries, the fallback, and a reply that is safe to keep."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from oarlock.models.contract import ModelRequest, Reply
from oarlock.protocol.content import Block, Message, media_in
from oarlock.protocol.errors import (
    FilesRefusedError,
    ModelError,
    ModelMissingError,
    SchemaRefusedError,
    ThinkingRefusedError,
)
from oarlock.protocol.events import Notice, PrefixSet, StepRetried
from oarlock.protocol.fold import Transcript
from oarlock.protocol.ids import new_id
from oarlock.runners import tracing
from oarlock.runners.contract import Emit, RunContext
from oarlock.runners.limits import OverBudget, over_budget
from oarlock.runners.native import prompts
from oarlock.runners.native.invocation import offered

FIRST_DELAY = 0.5
LONGEST_DELAY = 60.0


class Caller:
    """One turn's line to its model. After a fallback it stays with that one."""

    def __init__(self, ctx: RunContext, emit: Emit) -> None:
        self.ctx, self.emit, self.model = ctx, emit, ctx.agent.model
        if ctx.agent.fallback and self.model.name in ctx.root.run.unavailable:
            self.model = ctx.agent.fallback
        self._schema = ctx.agent.output.schema if ctx.agent.output else None
        self._cache: dict[str, Any] = {}
        self._prefix_for: object = None
        self._origin = tuple(log.origin.call_id for log in ctx.transcript.lineage() if log.origin)[::-1]

    async def prefix(self) -> PrefixSet:
        """Keep the logged prefix where it still holds: a new one costs the prompt cache and the model's thinking."""
        log, tools, name = self.ctx.transcript, offered(self.ctx), self.model.name
        if (made_for := (name, len(tools), log.history[0])) != self._prefix_for:
            old, specs = log.prefix, tuple(tool.spec for tool in tools.values())
            system = old.system if old and not log.prefix_outdated else prompts.system_prompt(self.ctx.agent)
            if old is None or (old.model, old.system, old.tools) != (name, system, specs):
                await self.emit(PrefixSet(name, system, specs))
            self._prefix_for = made_for
        assert log.prefix
        return log.prefix

    async def request(self, extra: Sequence[Message] = ()) -> ModelRequest:
        prefix, spec = await self.prefix(), self.ctx.agent.setup.spec
        return ModelRequest(
            system=prefix.system,
            tools=prefix.tools,
            messages=(*self.ctx.transcript.history, *extra),
            load_blob=self.ctx.load_blob,
            effort=spec.effort,
            thinking_tokens=spec.thinking_tokens,
            max_tokens=spec.max_tokens,
            output_schema=None if extra else self._schema,
            summary=bool(extra),
            origin=self._origin,
            cache={} if extra else self._cache,
        )

    async def reply(self) -> Reply:
        return await self.ask(self.request, streamed=True)

    async def ask(self, build: Callable[[], Awaitable[ModelRequest]], *, streamed: bool = False) -> Reply:
        """`build` is called for each attempt, as a remedy may have changed the history."""
        agent, dropped, attempt = self.ctx.agent, set[str](), 0
        while True:
            attempt += 1
            if await over_budget(self.ctx):
                raise OverBudget
            try:
                return await self._attempt(await build(), streamed)
            except ModelError as error:
                drop = _remedy(error, self.ctx.transcript)
                if drop and drop not in dropped:
                    dropped.add(drop)
                    await self.emit(StepRetried(str(error), attempt, drop=drop))
                elif isinstance(error, SchemaRefusedError) and self._schema:
                    self._schema = None
                    await self.emit(StepRetried(str(error), attempt))
                elif error.retryable and attempt <= agent.max_retries and (error.retry_after or 0) <= LONGEST_DELAY:
                    backoff = min(FIRST_DELAY * 2 ** (attempt - 1), LONGEST_DELAY) * random.uniform(0.75, 1)
                    delay = round(backoff if error.retry_after is None else error.retry_after, 3)
                    await self.emit(StepRetried(str(error), attempt, delay))
                    await asyncio.sleep(delay)
                elif agent.fallback not in (None, self.model) and (error.retryable or type(error) is ModelMissingError):
                    assert agent.fallback
                    notice = Notice(f"{self.model.name} is not available, so {agent.fallback.name} takes over.")
                    await self.emit(StepRetried(str(error), attempt, unavailable=self.model.name), notice)
                    self.model, attempt = agent.fallback, 0
                else:
                    raise

    async def _attempt(self, request: ModelRequest, streamed: bool) -> Reply:
        with tracing.model_call(self.model.name, request) as replies:
            async for item in self.model.stream(request):
                if isinstance(item, Reply):
                    replies[:] = [item]
                elif streamed:
                    await self.emit(item)
            if not replies:
                raise ModelError(f"The model {self.model.name} ended its stream without a Reply.")
        return replies[0]


def _remedy(error: ModelError, log: Transcript) -> Literal["thinking", "files"] | None:
    """What the history can lose so that the provider takes it."""
    if isinstance(error, ThinkingRefusedError):
        return "thinking"
    # A question about an attachment must fail, not be answered without it.
    asked_about = not log.run.stops and any(map(media_in, log.messages[log.run.start :]))
    if isinstance(error, FilesRefusedError) and not asked_about:
        return "files" if any(map(media_in, log.history)) else None
    return None


def kept_blocks(reply: Reply, log: Transcript) -> tuple[Block, ...]:
    blocks: list[Block] = []
    ids: set[str] = set()
    for block in reply.content:
        if block.type == "tool_call":
            if reply.stop_reason == "refusal":
                continue
            if not block.id or block.id in log.call_ids or block.id in ids:
                block = replace(block, id=new_id("call"))
            # Even arguments that parse may have been meant to go on.
            if reply.stop_reason == "max_tokens" and len(blocks) == len(reply.content) - 1 and not block.invalid:
                block = replace(block, invalid="The output limit cut this call short.")
            ids.add(block.id)
        blocks.append(block)
    return tuple(blocks)
