"""What a tool is, what it is given and what it gives back."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from oarlock.protocol.access import Access
from oarlock.protocol.content import ToolSpec


class Attachment(Struct, frozen=True):
    """An image, a PDF or UTF-8 text, for the model to look at."""

    name: str
    media_type: str
    data: bytes


class ToolContext(Struct, frozen=True, kw_only=True):
    """One call's surroundings. A `@tool` function gets it through a parameter of this type."""

    session_id: str
    run_id: str
    call_id: str
    cwd: Path
    #: The whole environment for commands. Provider keys are already left out.
    env: Mapping[str, str]
    #: The `state` of the session's earlier replies, merged key by key. It is read from the log.
    state: Mapping[str, Any]
    #: The names of the tools that the model is offered.
    offered: frozenset[str]
    #: True for a path, absolute and with links resolved, whose content file tools must not open or show.
    hidden: Callable[[str], bool]
    #: Streams text to whoever is watching, as `tool_output`. It never blocks, and any thread may call it.
    write: Callable[[str], None]


class ToolReply(Struct, frozen=True):
    """What a tool returns when plain text is not enough. The model sees `text` and `files`."""

    text: str = ""
    files: tuple[Attachment, ...] = ()
    is_error: bool = False
    diff: str | None = None
    state: dict[str, Any] = {}


class Tool:
    """A tool. `@tool` makes one from a function.

    `read_only` calls run side by side. After a crash, a call that had started is run again only if its tool is
    `read_only` or `idempotent`. Each method gets its own copy of the input, and may raise `ToolError`.
    """

    spec: ToolSpec
    read_only: bool = False
    idempotent: bool = False
    needs_approval: bool = False

    @property
    def name(self) -> str:
        return self.spec.name

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        """Check the input and say what the call would touch, so that nobody is asked about a malformed call."""
        return Access("guarded" if self.needs_approval else "custom", read_only=self.read_only)

    async def preview(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        """The `diff` to show a person who is asked, and the `state` that it was made from. It changes nothing."""
        return ToolReply()

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        raise NotImplementedError
