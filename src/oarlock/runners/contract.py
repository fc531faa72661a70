"""What a runner is given, and what it gives back."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Struct

from oarlock.models.contract import Model
from oarlock.permissions.decisions import CanUseTool
from oarlock.permissions.policy import Policy
from oarlock.protocol.content import FileBlock
from oarlock.protocol.events import Event, Result, Status
from oarlock.protocol.fold import Transcript
from oarlock.protocol.spec import Setup
from oarlock.runners.hooks import HookEvent, HookInput, Hooks
from oarlock.runners.output import OutputType
from oarlock.tools.contract import Attachment, Tool


@dataclass(frozen=True, kw_only=True)
class Agent:
    """A logged setup, joined to the code and secrets of this process. `name` is a subagent's."""

    name: str = ""
    setup: Setup
    model: Model
    fallback: Model | None
    max_retries: int
    tools: Mapping[str, Tool]
    #: Tools that are offered once a result has referred to them.
    spare_tools: Mapping[str, Tool]
    #: The project's, by file.
    instructions: Mapping[str, str]
    output: OutputType | None
    policy: Policy
    can_use_tool: CanUseTool | None
    hooks: Hooks
    confine: Callable[[list[str]], list[str]]
    env: Mapping[str, str]
    secrets: tuple[str, ...]


class RunContext(Protocol):
    """A runner's view of its run. `transcript` is the fold of all that is committed, and is kept current."""

    session_id: str
    run_id: str
    agent: Agent
    transcript: Transcript
    #: The transcript at the top of the run tree.
    root: Transcript
    jobs: dict[str, Any]

    def changed(self) -> asyncio.Future[None]:
        """Done when the log next grows, as it does when someone answers a request."""

    def keep(self, attachment: Attachment) -> FileBlock:
        """Store a file along with the next event."""

    async def load_blob(self, digest: str) -> bytes: ...

    def show(self, call_id: str, text: str) -> None:
        """Stream a running tool's output, from any thread."""

    def hook_input(self, event: HookEvent, **fields: Any) -> HookInput: ...

    async def take_steering(self) -> list[str]:
        """Add what was said to the run meanwhile to its conversation, and return it."""

    async def run_child(self, call_id: str, name: str, prompt: str) -> Result | None:
        """Start a subagent for a call, or go on with the one that it has. None means that it waits for a person."""


class Emit(Protocol):
    async def __call__(self, *events: Event) -> None:
        """Append events, and return once they are committed. Deltas are coalesced, and do not wait."""


class TurnResult(Struct, frozen=True):
    """How a runner's turn ended. After `waiting` the runner is called again, maybe in another process.

    A runner fails by raising. `text=None` means the last reply's text.
    """

    status: Status = "success"
    text: str | None = None


Runner = Callable[[RunContext, Emit], Awaitable[TurnResult]]
