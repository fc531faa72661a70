"""What a stream runner yields. A dict with the same `type` and fields will do, and a str is a text delta."""

from typing import Any, Literal

from msgspec import Struct

__all__ = [
    "Error",
    "Plain",
    "Session",
    "Stopped",
    "TextBlock",
    "TextDelta",
    "ThinkingDelta",
    "ToolCall",
    "ToolResult",
    "Usage",
]


class _Plain(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class TextDelta(_Plain, frozen=True, tag="text_delta"):
    """More of the answer."""

    text: str


class TextBlock(_Plain, frozen=True, tag="text_block"):
    """A whole piece of text. It supersedes the deltas since the last one."""

    text: str


class ThinkingDelta(_Plain, frozen=True, tag="thinking_delta"):
    """More reasoning, to show."""

    text: str


class ToolCall(_Plain, frozen=True, tag="tool_call"):
    """The agent calls a tool."""

    id: str
    name: str
    input: dict[str, Any] = {}


class ToolResult(_Plain, frozen=True, tag="tool_result"):
    """`output` that is not text is logged as JSON."""

    id: str
    output: Any = ""
    is_error: bool = False
    diff: str | None = None


class Session(_Plain, frozen=True, tag="session"):
    """What the agent needs to find its conversation again. It comes back as `ctx.resume_token`."""

    token: str | None


class Usage(_Plain, frozen=True, tag="usage"):
    """Added to the run's totals. `input_tokens` includes the cached ones."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None


class Stopped(_Plain, frozen=True, tag="stopped"):
    """The run is to end with this status."""

    status: Literal["refused", "max_turns", "max_budget"]


class Error(_Plain, frozen=True, tag="error"):
    """Ends the run with status `error`."""

    message: str


Plain = TextDelta | TextBlock | ThinkingDelta | ToolCall | ToolResult | Session | Usage | Stopped | Error
