"""What a conversation is made of: blocks, messages, tool descriptions and token counts."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from msgspec import Struct

__all__ = [
    "Block",
    "FileBlock",
    "FileChange",
    "Message",
    "OpaqueBlock",
    "StopReason",
    "TextBlock",
    "ThinkingBlock",
    "ToolCallBlock",
    "ToolResultBlock",
    "ToolSpec",
    "Usage",
]


class TextBlock(Struct, frozen=True, gc=False, tag="text"):
    """Text from the user or the model."""

    type: ClassVar[Literal["text"]] = "text"
    text: str


class ThinkingBlock(Struct, frozen=True, gc=False, tag="thinking"):
    """Reasoning to show. `opaque` is what the wire format named by `wire` needs to take it back."""

    type: ClassVar[Literal["thinking"]] = "thinking"
    text: str
    wire: str = ""
    opaque: dict[str, Any] | None = None


class OpaqueBlock(Struct, frozen=True, gc=False, tag="opaque"):
    """A provider's own block, sent back unchanged on the same wire format and left out on the others."""

    type: ClassVar[Literal["opaque"]] = "opaque"
    wire: str
    data: dict[str, Any]


class FileBlock(Struct, frozen=True, gc=False, tag="file"):
    """An image, a PDF or a UTF-8 text file. Its bytes are in the store, under their SHA-256, `blob`."""

    type: ClassVar[Literal["file"]] = "file"
    name: str
    media_type: str
    blob: str
    size: int


class ToolCallBlock(Struct, frozen=True, gc=False, tag="tool_call"):
    """A call that the model asked for. One with `invalid` set is never run; the model is told that reason."""

    type: ClassVar[Literal["tool_call"]] = "tool_call"
    id: str
    name: str
    input: dict[str, Any]
    invalid: str | None = None


class ToolResultBlock(Struct, frozen=True, gc=False, tag="tool_result"):
    """What the model is told of a call."""

    type: ClassVar[Literal["tool_result"]] = "tool_result"
    call_id: str
    text: str
    files: tuple[FileBlock, ...] = ()
    is_error: bool = False


Block = TextBlock | ThinkingBlock | OpaqueBlock | FileBlock | ToolCallBlock | ToolResultBlock
StopReason = Literal["end_turn", "tool_use", "max_tokens", "pause_turn", "refusal", "cancelled"]


def text_of(blocks: Iterable[Block]) -> str:
    return "".join(block.text for block in blocks if block.type == "text")


class Message(Struct, frozen=True, gc=False):
    """One turn. A `tool` message holds one result for each call of the assistant message before it, in order."""

    role: Literal["user", "assistant", "tool"]
    content: tuple[Block, ...]

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.content if block.type == "text" or block.type == "tool_result")


def files_in(message: Message) -> list[FileBlock]:
    files: list[FileBlock] = []
    for block in message.content:
        if block.type == "tool_result":
            files += block.files
        elif block.type == "file":
            files.append(block)
    return files


def with_file_names(message: Message) -> str:
    return "".join(f"[Attached: {file.name}]\n" for file in files_in(message)) + message.text


def media_in(message: Message) -> list[FileBlock]:
    """Its images and PDFs."""
    return [file for file in files_in(message) if file.media_type != "text/plain"]


def without_thinking(message: Message) -> Message:
    kept = tuple(block for block in message.content if block.type not in ("thinking", "opaque"))
    return message if len(kept) == len(message.content) else Message(message.role, kept)


def without_files(message: Message) -> Message:
    def replace(block: Block) -> Block:
        if block.type == "file" and block in media:
            return TextBlock(f"[{block.name} is left out: this model cannot take it.]")
        if block.type == "tool_result" and block.files:
            note = "\n[The attached file is left out: this model cannot take it.]"
            return ToolResultBlock(block.call_id, block.text + note, (), block.is_error)
        return block

    media = media_in(message)
    return Message(message.role, tuple(map(replace, message.content))) if media else message


class FileChange(Struct, frozen=True, gc=False):
    """A file's SHA-256 before and after a change, or None where it did not exist. `before` names a blob."""

    path: str
    before: str | None
    after: str | None


class ToolSpec(Struct, frozen=True, gc=False):
    """A tool as the model sees it."""

    name: str
    description: str
    input_schema: dict[str, Any]


class Usage(Struct, frozen=True, gc=False):
    """Token counts. `input_tokens` includes both cache counters, on every provider."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


def nanodollars(usd: float) -> int:
    """Costs are summed as whole billionths of a dollar, so that totals are exact."""
    return round(usd * 1e9)


def add_costs(a: float | None, b: float | None) -> float | None:
    """A total with an unpriced part is unpriced."""
    return None if a is None or b is None else (nanodollars(a) + nanodollars(b)) / 1e9
