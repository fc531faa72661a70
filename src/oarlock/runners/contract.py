"""What a runner is given, and what it gives back."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from oarlock.models.contract import Model
from oarlock.permissions.decisions import CanUseTool
from oarlock.permissions.policy import Policy
from oarlock.protocol.content import FileBlock
from oarlock.protocol.events import Event, Status
from oarlock.protocol.fold import Transcript
from oarlock.protocol.spec import Setup
from oarlock.tools.contract import Attachment, Tool


@dataclass(frozen=True, kw_only=True)
class Agent:
    """A logged setup, joined to the code and secrets of this process."""

    setup: Setup
    model: Model
    max_retries: int
    tools: Mapping[str, Tool]
    policy: Policy
    can_use_tool: CanUseTool | None
    env: Mapping[str, str]
    secrets: tuple[str, ...]


class RunContext(Protocol):
    """A runner's view of its run. `transcript` is the fold of all that is committed, and is kept current."""

    session_id: str
    run_id: str
    agent: Agent
    transcript: Transcript

    def changed(self) -> asyncio.Future[None]:
        """Done when the log next grows, as it does when someone answers a request."""

    def keep(self, attachment: Attachment) -> FileBlock:
        """Store a file along with the next event."""

    async def load_blob(self, digest: str) -> bytes: ...

    def show(self, call_id: str, text: str) -> None:
        """Stream a running tool's output, from any thread."""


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
