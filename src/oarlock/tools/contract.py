"""What a tool is, what it is given and what it gives back."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from msgspec import Struct

from oarlock.protocol.access import Access
from oarlock.protocol.content import ToolSpec
from oarlock.protocol.errors import ToolError
from oarlock.protocol.events import Result, Spent
from oarlock.protocol.requests import Answer, Question


class Attachment(Struct, frozen=True):
    """An image, a PDF or UTF-8 text, for the model to look at."""

    name: str
    media_type: str
    data: bytes


class Parked(BaseException):
    """Unwinds a tool that has to wait for a person. The tool is run again once there is an answer."""

    def __init__(self, *questions: Question) -> None:
        self.questions = questions


def _no_run(*args: Any) -> NoReturn:
    raise ToolError("This tool only works inside a run.")


class ToolContext(Struct, frozen=True, kw_only=True):
    """One call's surroundings. A `@tool` function gets it through a parameter of this type."""

    session_id: str
    run_id: str
    call_id: str
    #: The run at the top of its tree.
    root_run_id: str = ""
    #: The `metadata` option of the session at the top of its tree.
    metadata: Mapping[str, str] = {}
    cwd: Path
    #: The whole environment for commands. Provider keys are already left out.
    env: Mapping[str, str]
    #: The stored secrets that the tool names, as they are now.
    secrets: Mapping[str, str] = {}
    #: The `state` of the session's earlier replies, merged key by key. It is read from the log.
    state: Mapping[str, Any]
    #: The names of the tools that the model is offered.
    offered: frozenset[str]
    #: True for a path, absolute and with links resolved, whose content file tools must not open or show.
    hidden: Callable[[str], bool]
    #: Streams text to whoever is watching, as `tool_output`. It never blocks, and any thread may call it.
    write: Callable[[str], None]
    #: Takes Questions and returns an Answer for each. Until there are answers it parks the run, and the tool is then
    #: run again from its start, so only a read-only or idempotent tool may ask.
    ask: Callable[..., list[Answer]] = _no_run
    #: Gives a prompt to the subagent of that name, or goes on with the one that this call has started.
    delegate: Callable[[str, str], Awaitable[Result]] = _no_run
    load_blob: Callable[[str], Awaitable[bytes]] = _no_run
    #: The command line that runs a program in the session's sandbox, if it has one.
    confine: Callable[[list[str]], list[str]] = list
    #: The session's background commands in this process, by id.
    jobs: dict[str, Any] = {}


class Replaced(Struct, frozen=True):
    """A file that a tool changed: what it held, None if it is new, and the SHA-256 of what it holds."""

    path: str
    before: bytes | None
    after: str


class ToolReply(Struct, frozen=True):
    """What a tool returns when plain text is not enough. The model sees `text` and `files`."""

    text: str = ""
    files: tuple[Attachment, ...] = ()
    is_error: bool = False
    diff: str | None = None
    state: dict[str, Any] = {}
    #: What a model call inside the tool cost.
    spent: Spent | None = None
    replaced: Replaced | None = None
    #: `text` is the JSON of a value that was not text.
    is_json: bool = False


class Tool:
    """A tool. `@tool` makes one from a function.

    `read_only` calls run side by side. After a crash, a call that had started is run again only if its tool is
    `read_only` or `idempotent`. Each method gets its own copy of the input, and may raise `ToolError`.
    """

    spec: ToolSpec
    read_only: bool = False
    idempotent: bool = False
    needs_approval: bool = False
    #: The names of the stored secrets that it gets in `ToolContext.secrets`.
    secrets: Sequence[str] = ()
    #: A longer result is kept whole in the store, and the model gets its start and its end.
    max_result_chars: int = 30_000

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
