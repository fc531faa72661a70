"""What a runner is given, and what it gives back."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from oarlock.models.contract import Model
from oarlock.permissions.decisions import CanUseTool
from oarlock.permissions.policy import Policy
from oarlock.permissions.rules import Rule
from oarlock.protocol.content import FileBlock, Message
from oarlock.protocol.events import Event, Result, Status
from oarlock.protocol.fold import Transcript
from oarlock.protocol.spec import AgentSpec, Setup
from oarlock.runners.hooks import HookEvent, HookInput, Hooks
from oarlock.runners.output import OutputType
from oarlock.runners.recorder import Recorder
from oarlock.tools.contract import Attachment, Tool
from oarlock.tools.mcp.config import Server


class Capabilities(Struct, frozen=True, kw_only=True):
    """What a runner declares, as its `capabilities` attribute. An option that it does not cover is refused."""

    #: The options that it honours by itself, such as "model", "system_prompt" or "tools".
    options: Sequence[str] = ()
    #: Every call goes through the gate, so rules, modes, `can_use_tool` and PreToolUse hooks hold.
    permissions: bool = False
    #: The calls that it chooses to ask about go through the gate, so they can be allowed, but nothing can be ruled out.
    asks: bool = False
    #: Every call is also run through `gate_tool` or `call_tool`, so PostToolUse hooks hold.
    runs_tools: bool = False
    #: The names of tools of its own, so that rules and matchers may name them.
    tools: Sequence[str] = ()
    #: It calls `ctx.model`. Otherwise `model` is only a name, which Oarlock does not look at.
    models: bool = False
    compacts: bool = False
    #: It keeps nothing but the log: it may park by returning `waiting`, and is called again after a crash.
    durable: bool = False
    #: It works on this machine's files, so its sessions stay on this host.
    local: bool = False
    #: It calls no model by itself, so it costs just what its children do.
    free: bool = False
    #: Seconds that it may be silent, with no call running and no request open.
    idle_timeout: float | None = 600.0


class Unsealed(NamedTuple):
    env: Mapping[str, str]
    secrets: Mapping[str, str]


class Errand(NamedTuple):
    """A child run with options of its own: a saved agent by its reference, or a spec with its `code`."""

    agent: str | AgentSpec
    prompt: str = ""
    node: str = ""
    files: tuple[FileBlock, ...] = ()
    cwd: str | None = None
    #: For an agent that has none.
    output_schema: dict[str, Any] | None = None
    code: Mapping[str, Any] = {}


@dataclass(frozen=True, kw_only=True)
class Agent:
    """A logged setup, joined to the code and secrets of this process. `name` is a child's."""

    name: str = ""
    setup: Setup
    runner: "Runner"
    capabilities: Capabilities
    options: Mapping[str, Any]
    model: Model
    fallback: Model | None
    max_retries: int
    tools: Mapping[str, Tool]
    #: Tools that are offered once a result has referred to them.
    spare_tools: Mapping[str, Tool]
    #: Whether `allowed_tools` and `disallowed_tools` let a tool of this name be used.
    offers: Callable[[str], bool]
    #: The rules of `disallowed_tools`, its own and those above it.
    never: tuple[Rule, ...]
    #: For a runner that starts the MCP servers by itself.
    servers: tuple[Server, ...]
    #: The project's, by file.
    instructions: Mapping[str, str]
    output: OutputType | None
    policy: Policy
    can_use_tool: CanUseTool | None
    hooks: Hooks
    confine: Callable[[list[str]], list[str]]
    env: Mapping[str, str]
    #: What must not be logged, longest first.
    secrets: Iterable[str]
    #: The environment and the secrets of these names, as the store has them now. Raises ConfigError.
    unseal: Callable[[Sequence[str]], Awaitable[Unsealed]]
    #: Whether there are stored secrets, for which a redaction mark may stand.
    redacts: bool
    #: Its tools' results go to a graph and not to a model, so they are never cut.
    whole_results: bool = False


class Closable(Protocol):
    def close_soon(self) -> None:
        """Any thread may call this."""

    async def closed(self) -> None: ...


class RunContext(Protocol):
    """A runner's view of its run. `transcript` is the fold of all that is committed, and is kept current."""

    session_id: str
    run_id: str
    agent: Agent
    transcript: Transcript
    #: The transcript at the top of the run tree.
    root: Transcript
    jobs: dict[str, Any]
    #: What lasts until the session's handle is closed, such as an agent's process.
    kept: dict[str, "Closable"]
    #: The text and files that this turn is to answer, and the conversation before them.
    message: str
    attachments: tuple[FileBlock, ...]
    history: list[Message]
    #: Set when the run is being stopped, just before the runner's task is cancelled.
    cancelled: asyncio.Event

    @property
    def cwd(self) -> str: ...

    @property
    def model(self) -> Model:
        """The session's, for a runner that declares `models`."""

    @property
    def options(self) -> Mapping[str, Any]:
        """The options that are set, by name."""

    @property
    def system_prompt(self) -> str:
        """The one that the options ask for; empty if they leave it to the runner."""

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The session's tools, for `call_tool`."""

    @property
    def resume_token(self) -> str | None:
        """What it last logged as `token_set`. None in a new, forked or rewound session, and after another runner."""

    @property
    def recorder(self) -> Recorder: ...

    async def emit(self, *events: Event) -> None: ...

    async def wait_for_answer(self, waiter: str, seen: int) -> None:
        """Wait in place, for a call or a request, until the run has more than `seen` answers."""

    async def withdraw(self, id: str) -> None:
        """Close this request, or those of this call and its subagent, with no answer."""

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

    async def run_errand(self, key: str, errand: Errand) -> Result | None:
        """The same for an agent with options of its own. It is started once for each `key`."""

    async def reached_cap(self) -> bool:
        """Whether it, or an agent above it, has spent what it may in this day or month. If so, it says which."""

    async def begin_child(self, call_id: str, name: str, prompt: str) -> "RunContext":
        """A context in which to log a subagent that the runner drives by itself."""

    async def end_child(self, child: "RunContext", status: Status) -> None: ...


class Emit(Protocol):
    """How a runner adds to the log."""

    async def __call__(self, *events: Event) -> None:
        """Append events, and return once they are committed. Deltas are coalesced, and do not wait."""


class TurnResult(Struct, frozen=True):
    """How a runner's turn ended. After `waiting` the runner is called again, maybe in another process.

    A runner fails by raising. `text=None` means the last reply's text.
    """

    status: Status = "success"
    text: str | None = None
    #: The answer as JSON data, where it is more than text.
    output: Any = None


Runner = Callable[[RunContext, Emit], Awaitable[TurnResult]]
