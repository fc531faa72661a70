"""What an agent is sent for a turn: the message, its files and, if it is new to the session, all that went before."""

import base64
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oarlock.models.wire import labelled
from oarlock.protocol.codec import encode
from oarlock.protocol.content import Message, files_in
from oarlock.runners.contract import RunContext
from oarlock.runners.native.invocation import clipped

MAX_CALL_CHARS = 4000
MAX_HISTORY_CHARS = 300_000


class Part(NamedTuple):
    """Text; or with a `media_type`, an image or a PDF in base64."""

    data: str
    media_type: str | None = None
    name: str = ""


async def parts_of(ctx: RunContext, message: Message) -> list[Part]:
    parts = []
    for file in files_in(message):
        data = await ctx.load_blob(file.blob)
        if file.media_type == "text/plain":
            parts.append(Part(labelled(file, {file.blob: data})))
        else:
            parts.append(Part(base64.b64encode(data).decode(), file.media_type, file.name))
    return parts + [Part(message.text)] * bool(message.text.strip())


async def briefing(ctx: RunContext, history: Sequence[Message]) -> list[Part]:
    if not history:
        return []
    texts = {f.blob: await ctx.load_blob(f.blob) for m in history for f in files_in(m) if f.media_type == "text/plain"}
    told = clipped("\n\n".join(line for message in history for line in _lines(message, texts)), MAX_HISTORY_CHARS)
    opening = "You are taking over a conversation. This is its record; the calls in it have been made already."
    return [Part(f"{opening}\n<conversation>\n{told}\n</conversation>\nThe next message follows.\n\n")]


def _lines(message: Message, texts: dict[str, bytes]) -> Iterator[str]:
    for block in message.content:
        if block.type == "text":
            yield f"{message.role}: {block.text}"
        elif block.type == "tool_call":
            yield f"call of {block.name}: {clipped(encode(block.input).decode(), MAX_CALL_CHARS)}"
        elif block.type == "tool_result":
            yield f"{'error' if block.is_error else 'result'}: {clipped(block.text, MAX_CALL_CHARS)}"
    for file in files_in(message):
        yield labelled(file, texts) if file.blob in texts else f"[{file.name} was attached, and is left out here.]"
