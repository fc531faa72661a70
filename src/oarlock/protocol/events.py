"""The entries of a session's log."""

from typing import Any, ClassVar, Literal

from msgspec import Struct

from oarlock.protocol.content import Block, FileBlock, FileChange, StopReason, ToolSpec, Usage, text_of
from oarlock.protocol.requests import Answer, Request
from oarlock.protocol.spec import Setup

__all__ = [
    "AssistantMessage",
    "BaseEvent",
    "CancelRequested",
    "ChildEvent",
    "Compacted",
    "Configured",
    "Event",
    "Failure",
    "Forked",
    "Imported",
    "NodeChanged",
    "Notice",
    "PrefixSet",
    "Queued",
    "Renamed",
    "RequestClosed",
    "RequestOpened",
    "Result",
    "Rewound",
    "RunResumed",
    "RunStarted",
    "Setup",
    "Spent",
    "Status",
    "Steered",
    "StepRetried",
    "TextDelta",
    "ThinkingDelta",
    "TokenSet",
    "ToolKind",
    "ToolOutput",
    "ToolResult",
    "ToolStarted",
    "UnknownEvent",
    "UserMessage",
]
Status = Literal["success", "waiting", "cancelled", "refused", "max_turns", "max_budget", "error"]
ToolKind = Literal["read", "edit", "search", "execute", "fetch", "think", "delegate", "ask", "other"]


# Data is in no cycle, so the collector need not look at it: a long session holds a great deal.
class BaseEvent(Struct, frozen=True, kw_only=True, gc=False):
    """What every event has. A runner leaves these unset; `ts` is in seconds since the Unix epoch."""

    seq: int = 0
    session_id: str = ""
    run_id: str = ""
    ts: float = 0.0


class RunStarted(BaseEvent, frozen=True, tag="run_started"):
    """`compact` is set for a run that only compacts, to its instructions. `queued` marks one that waited its turn.

    `agent` and `version` name a saved agent, `node` its place in a graph, and `schedule` what started it. `trace` is
    the W3C `traceparent` of its spans, if it was started with tracing on.
    """

    type: ClassVar[Literal["run_started"]] = "run_started"
    compact: str | None = None
    queued: bool = False
    agent: str = ""
    version: int | None = None
    node: str = ""
    schedule: str = ""
    trace: str = ""


class RunResumed(BaseEvent, frozen=True, tag="run_resumed"):
    """A process took up a run that had parked, or whose owner had gone. `recovered` means that it had died.

    With `queued`, it has to wait its turn first, and another of these follows.
    """

    type: ClassVar[Literal["run_resumed"]] = "run_resumed"
    recovered: bool = False
    queued: bool = False


class Configured(BaseEvent, frozen=True, tag="configured"):
    """The session's options, logged at first and whenever they change."""

    type: ClassVar[Literal["configured"]] = "configured"
    setup: Setup


class PrefixSet(BaseEvent, frozen=True, tag="prefix_set"):
    """What precedes the messages in each model request from here on."""

    type: ClassVar[Literal["prefix_set"]] = "prefix_set"
    model: str
    system: str
    tools: tuple[ToolSpec, ...]


class UserMessage(BaseEvent, frozen=True, tag="user"):
    """A prompt or steering from the user; or what a hook, or Oarlock itself, tells the model."""

    type: ClassVar[Literal["user"]] = "user"
    content: tuple[Block, ...]
    source: Literal["user", "steer", "system", "hook", "stop_hook", "repair"] = "user"

    @property
    def own_text(self) -> str:
        """Without what hooks have added."""
        return next((block.text for block in self.content if block.type == "text"), "")

    @property
    def text(self) -> str:
        return text_of(self.content)


class Steered(BaseEvent, frozen=True, tag="steered"):
    """Something said to a running turn. It becomes a `user` event before the next model call."""

    type: ClassVar[Literal["steered"]] = "steered"
    content: tuple[Block, ...]


class Queued(BaseEvent, frozen=True, tag="queued"):
    """A prompt that waits for the run to end, the id that its own run will have, and that run's options."""

    type: ClassVar[Literal["queued"]] = "queued"
    next_run_id: str
    content: tuple[Block, ...]
    setup: Setup
    trace: str = ""


class TextDelta(BaseEvent, frozen=True, tag="text_delta"):
    """More of the reply."""

    type: ClassVar[Literal["text_delta"]] = "text_delta"
    text: str


class ThinkingDelta(BaseEvent, frozen=True, tag="thinking_delta"):
    """More of the model's reasoning."""

    type: ClassVar[Literal["thinking_delta"]] = "thinking_delta"
    text: str


class AssistantMessage(BaseEvent, frozen=True, tag="assistant"):
    """One whole reply. It supersedes the deltas before it."""

    type: ClassVar[Literal["assistant"]] = "assistant"
    content: tuple[Block, ...]
    stop_reason: StopReason = "end_turn"
    model: str = ""
    usage: Usage = Usage()
    cost_usd: float | None = None

    @property
    def text(self) -> str:
        return text_of(self.content)


class StepRetried(BaseEvent, frozen=True, tag="step_retried"):
    """Withdraws the deltas before it. `drop` names what earlier messages lose before the next attempt."""

    type: ClassVar[Literal["step_retried"]] = "step_retried"
    reason: str
    attempt: int = 1
    delay: float = 0.0
    drop: Literal["thinking", "files"] | None = None
    #: A model that the fallback replaces for the rest of the run.
    unavailable: str | None = None


class ToolStarted(BaseEvent, frozen=True, tag="tool_started"):
    """Committed before the tool runs, with the input that it really gets."""

    type: ClassVar[Literal["tool_started"]] = "tool_started"
    call_id: str
    name: str
    input: dict[str, Any]
    #: For display: what the tool is called, what sort it is, and one line on this call.
    title: str = ""
    kind: ToolKind = "other"
    summary: str = ""


class ToolOutput(BaseEvent, frozen=True, tag="tool_output"):
    """Output of a tool that is still running."""

    type: ClassVar[Literal["tool_output"]] = "tool_output"
    call_id: str
    text: str


class ToolResult(BaseEvent, frozen=True, tag="tool_result"):
    """Each call gets exactly one, whether it started or not. `state` is what tools remember for later calls."""

    type: ClassVar[Literal["tool_result"]] = "tool_result"
    call_id: str
    name: str
    text: str
    is_error: bool = False
    files: tuple[FileBlock, ...] = ()
    diff: str | None = None
    change: FileChange | None = None
    state: dict[str, Any] = {}


class RequestOpened(BaseEvent, frozen=True, tag="request_opened"):
    """`state` records what the request's diff was made from."""

    type: ClassVar[Literal["request_opened"]] = "request_opened"
    request: Request
    state: dict[str, Any] = {}


class RequestClosed(BaseEvent, frozen=True, tag="request_closed"):
    """`answer` is None when the run ended first."""

    type: ClassVar[Literal["request_closed"]] = "request_closed"
    request_id: str
    answer: Answer | None = None


class CancelRequested(BaseEvent, frozen=True, tag="cancel_requested"):
    """Someone wants the run stopped, and its owner has yet to end it."""

    type: ClassVar[Literal["cancel_requested"]] = "cancel_requested"


class Notice(BaseEvent, frozen=True, tag="notice"):
    """Something that a person should know, and that does not stop the run."""

    type: ClassVar[Literal["notice"]] = "notice"
    text: str


class Compacted(BaseEvent, frozen=True, tag="compacted"):
    """From here on the model is sent `text` and the last `kept` messages, in place of the history."""

    type: ClassVar[Literal["compacted"]] = "compacted"
    text: str
    kept: int
    trigger: Literal["auto", "manual", "refused"]
    tokens_before: int


class Spent(BaseEvent, frozen=True, tag="spent"):
    """A model call that is not a reply, such as a summary or a web search; or what another agent's turn used."""

    type: ClassVar[Literal["spent"]] = "spent"
    purpose: str
    model: str
    usage: Usage
    cost_usd: float | None


class TokenSet(BaseEvent, frozen=True, tag="token_set"):
    """What a runner that keeps its own history needs to find it again."""

    type: ClassVar[Literal["token_set"]] = "token_set"
    token: str | None


class Rewound(BaseEvent, frozen=True, tag="rewound"):
    """The conversation went back to where it stood at the event numbered `to`.

    `restored` has the files that were put back, and `kept` says by path why others were left as they are.
    """

    type: ClassVar[Literal["rewound"]] = "rewound"
    to: int
    restored: tuple[FileChange, ...] = ()
    kept: dict[str, str] = {}


class Renamed(BaseEvent, frozen=True, tag="renamed"):
    """The session got a title."""

    type: ClassVar[Literal["renamed"]] = "renamed"
    title: str


class Forked(BaseEvent, frozen=True, tag="forked"):
    """The events before this one are copies, from session `source` up to its event `at`. They belong to no run."""

    type: ClassVar[Literal["forked"]] = "forked"
    source: str
    at: int


class Imported(BaseEvent, frozen=True, tag="imported"):
    """The events before this one came from a file. Unless that was `trusted`, the session can only be read."""

    type: ClassVar[Literal["imported"]] = "imported"
    trusted: bool


class ChildEvent(BaseEvent, frozen=True, tag="child"):
    """An event of a subagent or a node, `depth` levels down, which call `call_id` of session `parent_id` started."""

    type: ClassVar[Literal["child"]] = "child"
    agent: str
    call_id: str
    parent_id: str
    depth: int
    event: "Event"


class NodeChanged(BaseEvent, frozen=True, tag="node"):
    """A graph's node began or ended. `round` rises each time a gate sends the work back through it.

    `text` is a gate's feedback, or why the node failed.
    """

    type: ClassVar[Literal["node"]] = "node"
    node: str
    status: Literal["started", "done", "skipped", "passed", "rejected", "failed"]
    round: int = 1
    text: str = ""


class Failure(Struct, frozen=True):
    """Why a run failed. `code` is that of the error that `prompt` raises."""

    code: str
    message: str


class Result(BaseEvent, frozen=True, tag="result"):
    """How a run ended or, with status `waiting`, that it parked. `cost_usd` is None when it is not known."""

    type: ClassVar[Literal["result"]] = "result"
    status: Status
    text: str = ""
    usage: Usage = Usage()
    cost_usd: float | None = None
    steps: int = 0
    output: Any = None
    pending: tuple[Request, ...] = ()
    error: Failure | None = None


class UnknownEvent(BaseEvent, frozen=True, tag="unknown"):
    """An event of a type that this version does not know. `raw` is its JSON, as stored."""

    type: ClassVar[Literal["unknown"]] = "unknown"
    raw: bytes


Delta = TextDelta | ThinkingDelta | ToolOutput
Event = (
    RunStarted
    | RunResumed
    | Configured
    | PrefixSet
    | UserMessage
    | TextDelta
    | ThinkingDelta
    | AssistantMessage
    | StepRetried
    | ToolStarted
    | ToolOutput
    | ToolResult
    | RequestOpened
    | RequestClosed
    | CancelRequested
    | Notice
    | Steered
    | Queued
    | Compacted
    | Spent
    | TokenSet
    | Rewound
    | Renamed
    | Forked
    | Imported
    | ChildEvent
    | NodeChanged
    | Result
    | UnknownEvent
)
