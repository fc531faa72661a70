"""A stored run as a test: its model's replies are played again, against today's tools and code."""

import os
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from msgspec.structs import replace

from oarlock.models.contract import ModelRequest, Reply
from oarlock.protocol.codec import encode, encode_event
from oarlock.protocol.content import TextBlock
from oarlock.protocol.errors import ConfigError, ModelError, OarlockError
from oarlock.protocol.events import Configured, Event, RequestClosed, RequestOpened, TextDelta, ThinkingDelta
from oarlock.protocol.fold import fold
from oarlock.protocol.ids import new_id
from oarlock.protocol.requests import Answer, Request
from oarlock.runners.native.prompts import OUTCOME_UNKNOWN
from oarlock.runtime import branching, transfer
from oarlock.runtime.options import Options, StrPath, checked_options
from oarlock.runtime.runtime import Runtime
from oarlock.runtime.session import Session
from oarlock.store import lookups, whole
from oarlock.store.whole import Whole
from oarlock.tools.contract import Attachment, ToolReply

#: The calls that led to a subagent, from the top; empty for the session's own agent.
Origin = tuple[str, ...]
_OF_THE_MODEL = ("model", "fallback_model", "api_key", "headers")


class Difference(NamedTuple):
    """`seq` numbers the recorded event, where there is one. A side that has nothing there is None."""

    what: str
    seq: int | None
    recorded: Any
    replayed: Any

    def __str__(self) -> str:
        at = f" (event {self.seq})" if self.seq else ""
        return f"{self.what}{at} differs.\nRecorded: {self.recorded!r:.2000}\nReplayed: {self.replayed!r:.2000}"


async def replay_run(
    source: StrPath,
    *,
    run_id: str | None = None,
    store: str | None = None,
    normalize: Callable[[str], str] = str,
    **options: Unpack[Options],
) -> Difference | None:
    """The first difference, if there is one. `source` is a run's id, a session's, or the path of an export.

    The tools really run. `options` bring the session's code, and a `cwd` to work in. `normalize` is applied to each
    text before it is compared.
    """
    given = checked_options(options)
    if refused := [name for name in (*_OF_THE_MODEL, "base_url") if name in given]:
        raise ConfigError(f"A replay calls no model, so it takes no {refused[0]}.")
    log, run_id = await _recorded(source, run_id, store)
    log, own = _run_in(log, run_id, given)
    if hooks := options.get("hooks"):
        # The log has the prompt as these left it.
        options["hooks"] = {event: hook for event, hook in hooks.items() if event != "UserPromptSubmit"}
    async with Runtime("memory") as rt:
        session = await rt.open(resume=await _before(rt, log, own), **options)
        rt._services.stand_in = player = _Player(rt, session, own, normalize)
        async with session:
            return await player.play(log)


async def _recorded(source: StrPath, run_id: str | None, store: str | None) -> tuple[Whole, str | None]:
    if isinstance(source, str) and source.startswith(("ses_", "run_")) and not os.path.exists(source):
        async with Runtime(store) as rt:
            found = await lookups.find(rt._store, source, "session", "run")
            return await whole.load(rt._store, found.root_id), found.id if found.kind == "run" else run_id
    try:
        return transfer.parsed(Path(source).read_bytes(), str(source))[0], run_id
    except OSError as error:
        raise ConfigError(f"Cannot read {source}: {error.strerror}.") from None


def _run_in(log: Whole, run_id: str | None, given: Options) -> tuple[Whole, list[Event]]:
    """The log with its paths moved to `cwd`, and the events of the run: by default the last that had a prompt."""
    events = branching.events_of(log)
    ids = [
        e.run_id for e in events if e.type == "run_started" and e.compact is None and e.run_id.startswith(run_id or "")
    ]
    if not ids:
        raise ConfigError(f"Session {log.root_id} has no run {run_id or 'yet'}.")
    own = [event for event in events if event.run_id == ids[-1]]
    state = fold(events[: own[-1].seq])
    status = own[-1].status if own[-1].type == "result" else "running"
    if status not in ("success", "refused", "max_turns", "max_budget") or not state.run.stops or not state.setup:
        raise ConfigError(f"Run {ids[-1]} cannot be replayed: it did not come to its own end ({status}).")
    if state.setup.spec.runner != "native":
        raise ConfigError(f"Run {ids[-1]} cannot be replayed: its model was called by {state.setup.spec.runner}.")
    setup, cwd, dirs = state.setup, given.get("cwd"), given.get("add_dirs") or ()
    if cwd is None and setup.host:
        raise ConfigError("This run's tools work on files, and a replay runs them. Pass a scratch folder as `cwd`.")
    if len(dirs) < len(setup.add_dirs):
        raise ConfigError(f"Pass a scratch folder in `add_dirs` for each of the run's: {', '.join(setup.add_dirs)}.")
    pairs = zip((setup.cwd, *setup.add_dirs), (cwd or setup.cwd, *dirs), strict=False)
    if moves := {encode(old)[1:-1]: encode(os.fspath(new))[1:-1] for old, new in pairs if old != os.sep}:
        folders = re.compile(b"|".join(map(re.escape, sorted(moves, key=len, reverse=True))))
        log = log._replace(events=[folders.sub(lambda found: moves[found[0]], data) for data in log.events])
    return log, [event for event in branching.events_of(log) if event.run_id == ids[-1]]


async def _before(rt: Runtime, log: Whole, own: list[Event]) -> str:
    """A session as the recorded one stood before the run, with that run's options and no need of a model."""
    events = branching.events_of(log)
    start = branching.forked(log, None, own[0].seq)
    setup = fold(events[: own[-1].seq]).setup
    assert setup
    needs = {key: names for key, names in setup.needs.items() if key not in _OF_THE_MODEL}
    spec = replace(setup.spec, fallback_model=None, base_url=None)
    # Whoever replays a file has chosen to run it.
    copied = [replace(e, trusted=True) if e.type == "imported" else e for e in branching.events_of(start)]
    grants = fold(events[: own[0].seq]).granted
    copied += [event for grant in sorted(grants) for event in _granting(grant, start.root_id)]
    copied.append(Configured(replace(setup, spec=spec, needs=needs, host=None), session_id=start.root_id))
    data = [encode_event(replace(event, seq=seq)) for seq, event in enumerate(copied, 1)]
    await whole.add(rt._store, start._replace(events=data), time.time())
    return start.root_id


def _granting(grant: str, session_id: str) -> tuple[Event, Event]:
    """A fork leaves out what people allowed for the session, and the run relied on it."""
    request = Request(id=new_id("req"), session_id=session_id, run_id="", opened_at=0, question="", grant=grant)
    answer = Answer("allow_session")
    return RequestOpened(request, session_id=session_id), RequestClosed(request.id, answer, session_id=session_id)


def _placed(events: Iterable[Event], origins: dict[str, Origin]) -> Iterator[tuple[Origin, Event]]:
    for event in events:
        if event.type == "child":
            origin = (*origins.get(event.parent_id, ()), event.call_id)
            yield origins.setdefault(event.event.session_id, origin), event.event
        else:
            yield origins.get(event.request.session_id, ()) if event.type == "request_opened" else (), event


def _gist(event: Event) -> tuple[str, Any] | None:
    """What is compared, under a name that says which thing it is."""
    match event.type:
        case "tool_started":
            return f"The input of {event.name} (call {event.call_id})", event.input
        case "tool_result":
            outcome = {"text": event.text, "is_error": event.is_error, "diff": event.diff}
            return f"The result of {event.name} (call {event.call_id})", outcome | {
                "files": [f.blob for f in event.files]
            }
        case "request_opened":
            return f"What a person is asked about call {event.request.call_id}", event.request.question
        case "user" if event.source != "steer":
            return f"A message from the {event.source}", event.text
        case "result" if event.status != "waiting":
            error = event.error and event.error.message
            return "The ending", {"status": event.status, "text": event.text, "output": event.output, "error": error}
    return None


class _Player:
    """Stands in for every model, and compares what has happened so far before it lets the run go on."""

    name = "replay"

    def __init__(self, rt: Runtime, session: Session, own: list[Event], normalize: Callable[[str], str]) -> None:
        self._rt, self._session, self._own, self._normalize = rt, session, own, normalize
        self._replies: dict[Origin, deque[tuple[Reply, list[str]]]] = {}
        self._expected: dict[tuple[Origin, str], deque[tuple[int, Any]]] = {}
        self._requests: dict[tuple[Origin, str], deque[str]] = {}
        self._answers = {e.request_id: e.answer for e in own if e.type == "request_closed"}
        self._origins: dict[str, Origin] = {}
        self._searches: dict[str, ToolReply] = {}
        self._seq, self._difference = 0, list[Difference]()
        queries = {}
        for origin, event in _placed(own, {}):
            if gist := _gist(event):
                self._expected.setdefault((origin, gist[0]), deque()).append((event.seq, gist[1]))
            if event.type == "assistant":
                reply = Reply(event.content, event.stop_reason, event.usage, event.cost_usd)
                self._replies.setdefault(origin, deque()).append((reply, []))
            elif event.type == "user" and event.source == "steer" and self._replies.get(()):
                self._replies[()][-1][1].append(event.text)
            elif event.type == "request_opened":
                self._requests.setdefault((origin, event.request.call_id), deque()).append(event.request.id)
            elif event.type == "tool_started" and event.name == "WebSearch":
                queries[event.call_id] = event.input["query"]
            elif event.type == "tool_result" and event.call_id in queries:
                self._searches[queries[event.call_id]] = ToolReply(event.text, is_error=event.is_error)

    async def search(self, query: str) -> ToolReply:
        return self._searches.get(query) or ToolReply("The recorded run did not search for that.", is_error=True)

    async def stream(self, request: ModelRequest) -> AsyncIterator[TextDelta | ThinkingDelta | Reply]:
        await self._compare()
        left = self._replies.get(request.origin)
        if not (left or request.summary):
            self._difference.append(Difference("The number of model calls", None, None, "one more"))
        if self._difference:
            raise ModelError("The replay has left the recorded run.")
        reply, steering = left.popleft() if left and not request.summary else (Reply((TextBlock("…"),), cost_usd=0), [])
        for text in steering:
            await self._session.steer(text)
        yield reply

    async def play(self, log: Whole) -> Difference | None:
        prompt = next(event for event in self._own if event.type == "user" and event.source == "user")
        files = [Attachment(b.name, b.media_type, log.blobs[b.blob]) for b in prompt.content if b.type == "file"]
        self._seq = [event.seq async for event in self._rt.events(self._session.id)][-1]
        try:
            result = await self._session.prompt(prompt.text, attachments=files)
            while result.status == "waiting" and (answer := await self._answer_to(result.pending[0])):
                result = await (await self._session.answer(result.pending[0].id, answer)).result()
        except OarlockError as error:
            if error.result is None:
                raise
        await self._compare()
        missed = sorted((left[0][0], what, left[0][1]) for (_, what), left in self._expected.items() if left)
        self._difference += [Difference(what, seq, recorded, None) for seq, what, recorded in missed[:1]]
        return self._difference[0] if self._difference else None

    async def _answer_to(self, request: Request) -> Answer | None:
        await self._compare()
        left = self._requests.get((self._origins.get(request.session_id, ()), request.call_id))
        return None if self._difference or not left else self._answers[left.popleft()]

    async def _compare(self) -> None:
        events = [event async for event in self._rt.events(self._session.id, after=self._seq)]
        new = [event for event in events if event.seq > self._seq]
        self._seq = new[-1].seq if new else self._seq
        for origin, event in _placed(new, self._origins):
            if gist := _gist(event):
                left = self._expected.get((origin, gist[0]))
                seq, recorded = left.popleft() if left else (None, None)
                lost = isinstance(recorded, dict) and recorded.get("text") == OUTCOME_UNKNOWN
                if self._plain(recorded) != self._plain(gist[1]) and not lost:
                    self._difference.append(Difference(gist[0], seq, recorded, gist[1]))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._plain(part) for key, part in value.items()}
        if isinstance(value, list):
            return list(map(self._plain, value))
        return self._normalize(value) if isinstance(value, str) else value
