"""The one fold from events to a transcript, live or replayed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from oarlock.protocol.content import (
    Block,
    Message,
    StopReason,
    TextBlock,
    ToolCallBlock,
    ToolResultBlock,
    Usage,
    add_costs,
    media_in,
)
from oarlock.protocol.events import AssistantMessage, Event, PrefixSet, Result, ToolResult
from oarlock.protocol.requests import Answer, Request
from oarlock.protocol.spec import Setup


@dataclass(slots=True)
class CallState:
    """How far one call of the current step has come."""

    call: ToolCallBlock
    request: Request | None = None
    answer: Answer | None = None
    started: bool = False
    result: ToolResultBlock | None = None


@dataclass(slots=True)
class RunState:
    """The latest run. `start` is where its messages begin; `result` is set while it is parked and once it ends."""

    id: str = ""
    start: int = 0
    stops: list[StopReason] = field(default_factory=list)
    text: str = ""
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = 0.0
    cancel_requested: bool = False
    result: Result | None = None

    @property
    def unfinished(self) -> bool:
        return bool(self.id) and (self.result is None or self.result.status == "waiting")


@dataclass(slots=True)
class Transcript:
    """A session's state. `messages` is all that was said; `history` is what the model is sent."""

    seq: int = 0
    setup: Setup | None = None
    prefix: PrefixSet | None = None
    #: The options changed after the prefix was made from them.
    prefix_outdated: bool = False
    messages: list[Message] = field(default_factory=list)
    history: list[Message] = field(default_factory=list)
    partial_text: list[str] = field(default_factory=list)
    partial_thinking: list[str] = field(default_factory=list)
    #: The calls of the last reply, until all of them have a result.
    calls: dict[str, CallState] = field(default_factory=dict)
    call_ids: set[str] = field(default_factory=set)
    open_requests: dict[str, Request] = field(default_factory=dict)
    tool_state: dict[str, Any] = field(default_factory=dict)
    run: RunState = field(default_factory=RunState)

    def apply(self, event: Event) -> None:
        self.seq = event.seq
        match event.type:
            case "text_delta":
                self.partial_text.append(event.text)
            case "thinking_delta":
                self.partial_thinking.append(event.text)
            case "assistant":
                self._replied(event)
            case "tool_started":
                if state := self.calls.get(event.call_id):
                    state.started = True
            case "tool_result":
                self._settled(event)
            case "user":
                self._add(Message("user", event.content))
            case "run_started":
                self.run = RunState(event.run_id, len(self.messages))
            case "run_resumed":
                self.run.result = None
            case "configured":
                self.setup, self.prefix_outdated = event.setup, True
            case "prefix_set":
                # Thinking blocks are signed over everything before them.
                self.history = [_without_thinking(message) for message in self.history]
                self.prefix, self.prefix_outdated = event, False
            case "step_retried":
                self._withdraw()
                if event.drop == "files":
                    self.history = [_without_files(message) for message in self.history]
                if event.drop:
                    self.history = [_without_thinking(message) for message in self.history]
            case "request_opened":
                self.open_requests[event.request.id] = event.request
                self.tool_state.update(event.state)
                if state := self.calls.get(event.request.call_id):
                    state.request = event.request
            case "request_closed":
                request = self.open_requests.pop(event.request_id, None)
                if request and (state := self.calls.get(request.call_id)):
                    state.answer = event.answer
            case "cancel_requested":
                self.run.cancel_requested = True
            case "result":
                self._withdraw()
                self.run.result = event

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.history.append(message)

    def _withdraw(self) -> None:
        self.partial_text.clear()
        self.partial_thinking.clear()

    def _replied(self, event: AssistantMessage) -> None:
        self._withdraw()
        self._add(Message("assistant", event.content))
        self.calls = {block.id: CallState(block) for block in event.content if block.type == "tool_call"}
        self.call_ids.update(self.calls)
        run = self.run
        continues = run.stops[-1:] in (["max_tokens"], ["pause_turn"]) and self.messages[-2].role != "tool"
        run.text = run.text + event.text if continues else event.text
        run.stops.append(event.stop_reason)
        run.usage += event.usage
        run.cost_usd = add_costs(run.cost_usd, event.cost_usd)

    def _settled(self, event: ToolResult) -> None:
        self.tool_state.update(event.state)
        if state := self.calls.get(event.call_id):
            state.result = ToolResultBlock(event.call_id, event.text, event.files, event.is_error)
            results = tuple(state.result for state in self.calls.values() if state.result)
            if len(results) == len(self.calls):
                self._add(Message("tool", results))
                self.calls = {}


def fold(events: Iterable[Event]) -> Transcript:
    """The transcript that a session's events add up to."""
    transcript = Transcript()
    for event in events:
        transcript.apply(event)
    return transcript


def _without_thinking(message: Message) -> Message:
    kept = tuple(block for block in message.content if block.type not in ("thinking", "opaque"))
    return message if len(kept) == len(message.content) else Message(message.role, kept)


def _without_files(message: Message) -> Message:
    def replace(block: Block) -> Block:
        if block.type == "file" and block in media:
            return TextBlock(f"[{block.name} is left out: this model cannot take it.]")
        if block.type == "tool_result" and block.files:
            note = "\n[The attached file is left out: this model cannot take it.]"
            return ToolResultBlock(block.call_id, block.text + note, (), block.is_error)
        return block

    media = media_in(message)
    return Message(message.role, tuple(map(replace, message.content))) if media else message
