"""ReadOutput: paging through a result that was too long to send whole."""

from typing import Annotated, Any

from msgspec import Meta

from oarlock.protocol.errors import ToolError
from oarlock.tools.builtin.base import Arguments, Builtin
from oarlock.tools.contract import ToolContext, ToolReply

PAGE_CHARS = 20_000
_LEAD_CHARS = 200


def shortened(text: str, limit: int, digest: str) -> tuple[str, dict[str, Any]]:
    """The start and end of a text that is kept as this blob, and the state that lets the model read the rest."""
    id, head = f"out_{digest[:12]}", limit // 3
    tail = len(text) - (limit - head)
    note = f'[Characters {head} to {tail} of {len(text)} are left out. ReadOutput(id="{id}", offset={head}) has them.]'
    return f"{text[:head]}\n{note}\n{text[tail:]}", {f"output:{id}": [digest, limit], "offer:ReadOutput": True}


class ReadOutputArguments(Arguments):
    id: Annotated[str, Meta(description="The id in the note where the result was cut.")]
    offset: Annotated[int, Meta(ge=0, description="The first character to show, counted from 0.")] = 0
    find: Annotated[str, Meta(description="Skip ahead to the next place that has exactly this text.")] = ""


class ReadOutput(Builtin[ReadOutputArguments]):
    description = "Read a page of a tool result that was cut for its length."
    arguments = ReadOutputArguments
    read_only = True
    local = False

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        args = self.parse(input)
        if (kept := ctx.state.get(f"output:{args.id}")) is None:
            raise ToolError(f"No result of this session was kept as {args.id!r:.50}.")
        text, size = (await ctx.load_blob(kept[0])).decode(), min(PAGE_CHARS, kept[1] - _LEAD_CHARS)
        start = args.offset
        if args.find:
            if (found := text.find(args.find, start)) < 0:
                return ToolReply(f"That text does not occur from offset {start} on.")
            start = max(start, found - _LEAD_CHARS)
        if start >= len(text):
            raise ToolError(f"The offset {start} is past the end; there are {len(text)} characters.")
        end = min(start + size, len(text))
        more = f" Go on with offset={end}." if end < len(text) else ""
        return ToolReply(f"{text[start:end]}\n[Characters {start} to {end} of {len(text)}.{more}]")
