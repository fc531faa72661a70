"""One model call: streaming it into the log, retrying it, and making its reply safe to keep."""

import asyncio
import itertools
import random
from typing import Any, Literal

import msgspec

from oarlock.models.contract import ModelRequest, Reply
from oarlock.protocol.content import Block, media_in
from oarlock.protocol.errors import FilesRefusedError, ModelError, ThinkingRefusedError
from oarlock.protocol.events import AssistantMessage, Notice, PrefixSet, StepRetried
from oarlock.protocol.fold import Transcript
from oarlock.protocol.ids import new_id
from oarlock.runners.contract import Emit, RunContext

FIRST_DELAY = 0.5
LONGEST_DELAY = 60.0


async def take_step(ctx: RunContext, emit: Emit, prefix: PrefixSet, cache: dict[str, Any]) -> None:
    dropped: set[str] = set()
    for attempt in itertools.count(1):
        try:
            reply = await _stream(ctx, emit, prefix, cache)
            break
        except ModelError as error:
            drop = _remedy(error, ctx.transcript)
            if drop and drop not in dropped:
                dropped.add(drop)
                await emit(StepRetried(str(error), attempt, drop=drop))
            elif error.retryable and attempt <= ctx.agent.max_retries and (error.retry_after or 0) <= LONGEST_DELAY:
                backoff = min(FIRST_DELAY * 2 ** (attempt - 1), LONGEST_DELAY) * random.uniform(0.75, 1)
                delay = round(backoff if error.retry_after is None else error.retry_after, 3)
                await emit(StepRetried(str(error), attempt, delay))
                await asyncio.sleep(delay)
            else:
                raise
    content = _kept(reply, ctx.transcript)
    message = AssistantMessage(content, reply.stop_reason, ctx.agent.model.name, reply.usage, reply.cost_usd)
    await emit(message, *map(Notice, reply.notices))


async def _stream(ctx: RunContext, emit: Emit, prefix: PrefixSet, cache: dict[str, Any]) -> Reply:
    spec, model = ctx.agent.setup.spec, ctx.agent.model
    request = ModelRequest(
        system=prefix.system,
        tools=prefix.tools,
        messages=tuple(ctx.transcript.history),
        load_blob=ctx.load_blob,
        effort=spec.effort,
        max_tokens=spec.max_tokens,
        cache=cache,
    )
    reply = None
    async for item in model.stream(request):
        if isinstance(item, Reply):
            reply = item
        else:
            await emit(item)
    if reply is None:
        raise ModelError(f"The model {model.name} ended its stream without a Reply.")
    return reply


def _remedy(error: ModelError, log: Transcript) -> Literal["thinking", "files"] | None:
    """What the history can lose so that the provider takes it."""
    if isinstance(error, ThinkingRefusedError):
        return "thinking"
    # A question about an attachment must fail, not be answered without it.
    if isinstance(error, FilesRefusedError) and not (media_in(log.messages[log.run.start]) and not log.run.stops):
        return "files" if any(map(media_in, log.history)) else None
    return None


def _kept(reply: Reply, log: Transcript) -> tuple[Block, ...]:
    blocks: list[Block] = []
    ids: set[str] = set()
    for block in reply.content:
        if block.type == "tool_call":
            if reply.stop_reason == "refusal":
                continue
            if not block.id or block.id in log.call_ids or block.id in ids:
                block = msgspec.structs.replace(block, id=new_id("call"))
            # Even arguments that parse may have been meant to go on.
            if reply.stop_reason == "max_tokens" and len(blocks) == len(reply.content) - 1 and not block.invalid:
                block = msgspec.structs.replace(block, invalid="The output limit cut this call short.")
            ids.add(block.id)
        blocks.append(block)
    return tuple(blocks)
