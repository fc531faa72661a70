"""What a guard can say about a tool call."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct


class Allow(Struct, frozen=True):
    """Allow the call, as an allow rule would. A changed `input` is judged again."""

    input: dict[str, Any] | None = None


class Deny(Struct, frozen=True):
    """Refuse the call. The model is told the reason."""

    reason: str = ""


class Halt(Deny, frozen=True):
    """On the native loop: refuse the call, or after it keep its result, and end the run before its next step."""


class Ask(Struct, frozen=True):
    """Put the call to a person."""

    reason: str = ""


class Rewrite(Struct, frozen=True):
    """From a hook: go on with this input, output or prompt in place of the one that it was shown."""

    value: Any


Decision = Allow | Deny | Ask
CanUseTool = Callable[[str, dict[str, Any]], Decision | bool | Awaitable[Decision | bool | None] | None]
