"""The one fold from events to a transcript, live or replayed."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from msgspec import Struct

from oarlock.protocol.content import (
    Message,
    StopReason,
    TextBlock,
    ToolCallBlock,
    ToolResultBlock,
    Usage,
    add_costs,
    with_file_names,
    without_files,
    without_thinking,
)
from oarlock.protocol.events import (
    AssistantMessage,
    ChildEvent,
    Compacted,
    Event,
    PrefixSet,
    Queued,
    RequestClosed,
    RequestOpened,
    Result,
    RunStarted,
    Steered,
    ToolResult,
    UserMessage,
)
from oarlock.protocol.requests import Answer, Request
from oarlock.protocol.spec import Setup


@dataclass(slots=True)
class CallState:
    """How far one call of the current step has come. `started` is the input that it was started with."""

    call: ToolCallBlock
    started: dict[str, Any] | None = None
    result: ToolResultBlock | None = None
    #: The request for permission to make it, and the questions that it has put since.
    request: Request | None = None
    questions: list[Request] = field(default_factory=list)


@dataclass(slots=True)
class RunState:
    """The latest run. `result` is set while it is parked and once it ends. Its usage and cost cover its children."""

    started: RunStarted = field(default_factory=RunStarted)
    #: Where its own begin in the transcript's `messages` and `prompts`.
    start: int = 0
    first_prompt: int = 0
    prompt: UserMessage | None = None
    stops: list[StopReason] = field(default_factory=list)
    text: str = ""
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = 0.0
    #: How often it was told something, by source.
    told: Counter[str] = field(default_factory=Counter)
    requests: list[Request] = field(default_factory=list)
    answers: dict[str, Answer] = field(default_factory=dict)
    #: What was said to it, and has not reached the model yet.
    steering: list[Steered] = field(default_factory=list)
    unavailable: set[str] = field(default_factory=set)
    #: For a graph: the node, round and status of each `node` event.
    nodes: set[tuple[str, int, str]] = field(default_factory=set)
    plan_approved: bool = False
    compacted: bool = False
    cancel_requested: bool = False
    resumed: bool = False
    requeued: bool = False
    #: How often it was taken over from a dead process.
    recoveries: int = 0
    result: Result | None = None

    @property
    def id(self) -> str:
        return self.started.run_id

    @property
    def unfinished(self) -> bool:
        return bool(self.id) and (self.result is None or self.result.status == "waiting")


class _Mark(Struct, frozen=True, gc=False):
    """A point that the conversation can go back to. These lists only grow, so their lengths are enough."""

    seq: int
    history: list[Message]
    lengths: tuple[int, int, int, int]
    prefix: PrefixSet | None


@dataclass(slots=True, eq=False)
class Transcript:
    """A session's state. `messages` is all that was said; `history` is what the model is sent."""

    session_id: str = ""
    seq: int = 0
    setup: Setup | None = None
    prefix: PrefixSet | None = None
    #: The options changed after the prefix was made from them.
    prefix_outdated: bool = False
    messages: list[Message] = field(default_factory=list)
    history: list[Message] = field(default_factory=list)
    #: The texts of the user's own messages.
    prompts: list[str] = field(default_factory=list)
    partial_text: list[str] = field(default_factory=list)
    partial_thinking: list[str] = field(default_factory=list)
    #: The tokens that the provider last counted, and how many messages of the history that covers.
    counted: tuple[int, int] = (0, 0)
    #: The estimated size of a request that this model refused as too long.
    refused_at: int | None = None
    #: The calls of the last reply, until all of them have a result.
    calls: dict[str, CallState] = field(default_factory=dict)
    call_ids: set[str] = field(default_factory=set)
    #: Its own and its children's.
    open_requests: dict[str, Request] = field(default_factory=dict)
    #: What people have allowed for the rest of the session.
    granted: set[str] = field(default_factory=set)
    tool_state: dict[str, Any] = field(default_factory=dict)
    noticed: set[str] = field(default_factory=set)
    resume_token: str | None = None
    #: It came from a file that was not trusted.
    sealed: bool = False
    queue: list[Queued] = field(default_factory=list)
    run: RunState = field(default_factory=RunState)
    #: The latest result of each run.
    results: dict[str, Result] = field(default_factory=dict)
    #: The sessions that the latest run started, by the call that started each.
    children: dict[str, "Transcript"] = field(default_factory=dict)
    #: For a child: its parent, and the first of its events as the root's log has it.
    parent: "Transcript | None" = None
    origin: ChildEvent | None = None
    _family: dict[str, "Transcript"] = field(default_factory=dict)
    _state_changes: list[dict[str, Any]] = field(default_factory=list)
    _marks: list[_Mark] = field(default_factory=list)

    def lineage(self) -> Iterator["Transcript"]:
        """This session, then each above it."""
        log: Transcript | None = self
        while log:
            yield log
            log = log.parent

    @property
    def scope(self) -> "Transcript":
        """The session whose options it runs under: its own, unless it is a subagent's."""
        return next((log for log in self.lineage() if log.setup), self)

    @property
    def descendants(self) -> int:
        """How many sessions its latest run has started, at any depth. A saved agent counts its own."""
        return sum(1 if child.setup else 1 + child.descendants for child in self.children.values())

    def apply(self, event: Event) -> None:
        self.seq, self.session_id = event.seq, self.session_id or event.session_id
        run = self.run
        match event.type:
            case "text_delta":
                self.partial_text.append(event.text)
            case "thinking_delta":
                self.partial_thinking.append(event.text)
            case "assistant":
                self._replied(event)
            case "tool_started":
                if state := self.calls.get(event.call_id):
                    state.started = event.input
            case "tool_result":
                self._settled(event)
            case "child":
                self._child(event).apply(event.event)
            case "user":
                self._told(event)
            case "run_started":
                self.run = RunState(event, len(self.messages), len(self.prompts))
                self.queue = [queued for queued in self.queue if queued.next_run_id != event.run_id]
                self.children, self._family = {}, {}
            case "run_resumed":
                run.recoveries += event.recovered
                run.result, run.resumed, run.requeued = None, True, event.queued
            case "configured":
                if self.setup and self.setup.spec.runner != event.setup.spec.runner:
                    self.resume_token = None
                self.setup, self.prefix_outdated = event.setup, True
            case "prefix_set":
                if self.prefix and self.prefix.model != event.model:
                    self.refused_at = None
                # Thinking blocks are signed over everything before them.
                self.history = [without_thinking(message) for message in self.history]
                self.prefix, self.prefix_outdated = event, False
            case "step_retried":
                self._withdraw()
                for log in self.lineage() if event.unavailable else ():
                    log.run.unavailable.add(event.unavailable or "")
                if event.drop == "files":
                    self.history = [without_files(message) for message in self.history]
                if event.drop:
                    self.history = [without_thinking(message) for message in self.history]
            case "request_opened":
                self._opened(event)
            case "request_closed":
                self._closed(event)
            case "compacted":
                self._compacted(event)
            case "spent":
                self._charge(event.usage, event.cost_usd)
            case "steered":
                run.steering.append(event)
            case "queued":
                self.queue.append(event)
            case "notice":
                self.noticed.add(event.text)
            case "node":
                run.nodes.add((event.node, event.round, event.status))
            case "token_set":
                self.resume_token = event.token
            case "rewound":
                self._rewind(event.to)
            case "imported":
                self.sealed = not event.trusted
            case "cancel_requested":
                run.cancel_requested = True
            case "result":
                self._withdraw()
                run.result = self.results[event.run_id] = event

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.history.append(message)
        if not self.calls:
            self._mark()

    def _mark(self) -> None:
        lengths = len(self.history), len(self.messages), len(self.prompts), len(self._state_changes)
        self._marks.append(_Mark(self.seq, self.history, lengths, self.prefix))

    def _withdraw(self) -> None:
        self.partial_text.clear()
        self.partial_thinking.clear()

    def _remember(self, state: dict[str, Any]) -> None:
        if state:
            self.tool_state.update(state)
            self._state_changes.append(state)

    def _charge(self, usage: Usage, cost_usd: float | None) -> None:
        for log in self.lineage():
            log.run.usage += usage
            log.run.cost_usd = add_costs(log.run.cost_usd, cost_usd)

    def _told(self, event: UserMessage) -> None:
        self.run.told[event.source] += 1
        if event.source == "user":
            self.run.prompt = self.run.prompt or event
        if event.source == "steer":
            del self.run.steering[:1]
        if event.source in ("user", "steer"):
            self.prompts.append(with_file_names(Message("user", event.content)))
        self._add(Message("user", event.content))

    def _replied(self, event: AssistantMessage) -> None:
        self._withdraw()
        run, calls = self.run, {block.id: CallState(block) for block in event.content if block.type == "tool_call"}
        self.call_ids.update(calls)
        if self.calls:
            # Other agents report a step in pieces. Results must follow one message, whose calls come last.
            content = sorted(self.messages[-1].content + event.content, key=lambda block: block.type == "tool_call")
            self.messages[-1] = self.history[-1] = Message("assistant", tuple(content))
            self.calls.update(calls)
            run.text += event.text
        else:
            self.calls = calls
            self._add(Message("assistant", event.content))
            continues = run.stops[-1:] in (["max_tokens"], ["pause_turn"]) and self.messages[-2].role != "tool"
            run.text = run.text + event.text if continues else event.text
            run.stops.append(event.stop_reason)
        if event.usage.input_tokens:
            self.counted = event.usage.input_tokens + event.usage.output_tokens, len(self.history)
        self._charge(event.usage, event.cost_usd)

    def _settled(self, event: ToolResult) -> None:
        self._remember(event.state)
        if state := self.calls.get(event.call_id):
            state.result = ToolResultBlock(event.call_id, event.text, event.files, event.is_error)
            results = tuple(state.result for state in self.calls.values() if state.result)
            if len(results) == len(self.calls):
                self.calls = {}
                self._add(Message("tool", results))

    def _child(self, event: ChildEvent) -> "Transcript":
        if (child := self._family.get(event.event.session_id)) is None:
            parent = self._family.get(event.parent_id, self)
            child = parent.children[event.call_id] = Transcript(parent=parent, origin=event)
            self._family[event.event.session_id] = child
        return child

    def _opened(self, event: RequestOpened) -> None:
        request = event.request
        asker = self._family.get(request.session_id, self)
        for log in asker.lineage():
            log.open_requests[request.id] = request
        asker._remember(event.state)
        asker.run.requests.append(request)
        if state := asker.calls.get(request.call_id):
            if request.kind == "permission":
                state.request = request
            else:
                state.questions.append(request)

    def _closed(self, event: RequestClosed) -> None:
        if (request := self.open_requests.get(event.request_id)) is None:
            return
        for log in self._family.get(request.session_id, self).lineage():
            del log.open_requests[request.id]
            if event.answer:
                log.run.answers[request.id] = event.answer
        if event.answer and event.answer.allows:
            self.run.plan_approved |= request.kind == "plan"
            if event.answer.decision == "allow_session" and request.grant:
                self.granted.add(request.grant)

    def _compacted(self, event: Compacted) -> None:
        kept = self.history[len(self.history) - event.kept :]
        self.history = [Message("user", (TextBlock(event.text),)), *map(without_thinking, kept)]
        self.counted, self.prefix_outdated, self.run.compacted = (0, 0), True, True
        if event.trigger == "refused":
            self.refused_at = event.tokens_before
        self._mark()

    def _rewind(self, to: int) -> None:
        del self._marks[bisect_right(self._marks, to, key=attrgetter("seq")) :]
        mark = self._marks[-1] if self._marks else _Mark(0, [], (0, 0, 0, 0), None)
        history, messages, prompts, changes = mark.lengths
        self.history = [m if mark.prefix is self.prefix else without_thinking(m) for m in mark.history[:history]]
        del self.messages[messages:], self.prompts[prompts:], self._state_changes[changes:]
        self.tool_state = {key: value for change in self._state_changes for key, value in change.items()}
        self.counted, self.resume_token = (0, 0), None


def fold(events: Iterable[Event]) -> Transcript:
    """The transcript that a session's events add up to."""
    transcript = Transcript()
    for event in events:
        transcript.apply(event)
    return transcript
