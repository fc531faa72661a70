"""The conformance kit: what every runner must do, checked through the public API against the loopback server."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from oarlock.protocol.codec import encode_event
from oarlock.protocol.errors import ConfigError, OarlockError
from oarlock.protocol.events import Event, Result
from oarlock.protocol.fold import fold
from oarlock.runtime.capabilities import capabilities_of
from oarlock.runtime.runtime import Runtime
from oarlock.runtime.session import Session
from oarlock.testing.script import Call, Fail, Stall, Turn
from oarlock.testing.server import ModelServer, ServerRequest
from oarlock.testing.wires.common import BadRequest, check_pairing
from oarlock.tools.function import tool

MakeOptions = Callable[[ModelServer], Mapping[str, Any]]
WORDS = "Oars dip and rise, één by one."


def _expect(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


class _Trial:
    """One check's folder, store and server. The model does what the last prompt that it is sent says."""

    def __init__(self, folder: Path, make_options: MakeOptions, make_file: Callable[[Path], Call] | None) -> None:
        self.folder, self.target = folder, folder / "work" / "made.txt"
        self.target.parent.mkdir()
        self.server = ModelServer(self._play)
        self.stalled = asyncio.Event()
        self._make_options, self._make_file, self._loop = make_options, make_file, asyncio.get_running_loop()

    def _play(self, request: ServerRequest) -> Any:
        said = [m.text for m in request.messages if m.role == "user" and "kit:" in m.text]
        order = said[-1].rpartition("kit:")[2].split()[0] if said else ""
        if order == "call" and request.tool_names:
            call = self._make_file(self.target) if self._make_file else Call("make_file", name=self.target.name)
            last = next(m for m in reversed(request.messages) if m.role == "tool" or "kit:" in m.text)
            return "Called." if last.role == "tool" else Turn("Calling.", calls=[call])
        if order == "stall":
            self._loop.call_soon_threadsafe(self.stalled.set)
            return Stall("Half of a ")
        return Fail(400, "The kit refuses.") if order == "fail" else Turn(f"{WORDS} {order}", delay=0.01)

    def make_file(self, name: str) -> str:
        """Make a file."""
        with open(self.target.with_name(name), "a") as file:
            file.write("x")
        return "Made."

    @asynccontextmanager
    async def session(self, resume: str | None = None, **more: Any) -> AsyncIterator[Session]:
        """On a runtime of its own, as a later process would have. Its log is checked when it closes."""
        options = {"cwd": self.target.parent, **self._make_options(self.server), **more}
        async with Runtime(f"sqlite:///{self.folder}/kit.db") as self.rt:
            runner = self.rt.runners.choose(options.get("runner"), None)
            self.can = capabilities_of(runner)
            if self._make_file is None and "tools" in self.can.options:
                options["tools"] = [tool(self.make_file, needs_approval=True)]
            self.has_tool = bool(self._make_file or options.get("tools"))
            async with await self.rt.open(resume=resume, **options) as session:
                yield session
            if await self.rt.sessions.list():
                _check_log(await self.log(session))
        _expect(not self.server.refused, f"the model server refused a request: {self.server.refused}")

    async def log(self, session: Session) -> list[Event]:
        return [event async for event in self.rt.events(session.id)]


def _of(kind: str, events: Iterable[Event]) -> list[Any]:
    return [event for event in events if event.type == kind]


def _check_log(events: list[Event]) -> None:
    log = fold(events)
    finals = [event.run_id for event in _of("result", events) if event.status != "waiting"]
    runs = [event.run_id for event in _of("run_started", events)]
    _expect(finals == runs[: len(runs) - log.run.unfinished], "each run must end in exactly one final result")
    for notice in _of("notice", events):
        _expect("left behind" not in notice.text, "it went on after it was cancelled")
    try:
        if log.messages:
            check_pairing(log.messages[: len(log.messages) - bool(log.calls)])
    except BadRequest as error:
        raise AssertionError(f"a provider would refuse the logged history: {error}") from None


async def _ended(session: Session, prompt: str, status: str = "success") -> tuple[list[Event], Result]:
    events = [event async for event in session.query(prompt)]
    result = events[-1]
    assert result.type == "result"
    _expect(result.status == status, f"the run should end as {status}, not {result.status} {result.error or ''}")
    return events, result


async def _streams_text(trial: _Trial) -> None:
    async with trial.session() as session:
        events, result = await _ended(session, "kit:hello")
        _expect(result.text == f"{WORDS} hello", f"the result's text is {result.text!r}, not what the model said")
        streamed = "".join(event.text for event in _of("text_delta", events))
        _expect(streamed == result.text, f"the deltas add up to {streamed!r}, not to the result's text")
        _expect(_of("assistant", events)[-1].text == result.text, "the last assistant event must have the whole text")
        replayed = list(map(encode_event, await trial.log(session)))[events[0].seq - 1 :]
        _expect(list(map(encode_event, events)) == replayed, "the live events differ from the replayed ones")


async def _remembers(trial: _Trial) -> None:
    async with trial.session() as session:
        await _ended(session, "kit:first")
    async with trial.session(session.id) as later:
        await _ended(later, "kit:second")
    sent = " ".join(message.text for request in trial.server.requests[-1:] for message in request.messages)
    for earlier in ("kit:first", f"{WORDS} first"):
        _expect(sent.count(earlier) == 1, f"after a resume the model should be sent {earlier!r} once")


async def _keeps_sessions_apart(trial: _Trial) -> None:
    async with trial.session() as one:
        options = {"cwd": trial.target.parent, **trial._make_options(trial.server)}
        async with await trial.rt.open(**options) as two:
            results = await asyncio.gather(one.prompt("kit:one"), two.prompt("kit:two"))
    _expect([r.text for r in results] == [f"{WORDS} one", f"{WORDS} two"], "two sessions at once got each other's text")
    mixed = [r for r in trial.server.requests if "kit:one" in str(r.messages) and "kit:two" in str(r.messages)]
    _expect(not mixed, "one request held both sessions' prompts")


async def _reports_failure(trial: _Trial) -> None:
    async with trial.session() as session:
        _, result = await _ended(session, "kit:fail", "error")
        _expect(result.error and "kit refuses" in result.error.message, f"the error lacks its cause: {result.error}")
        await _ended(session, "kit:again")


async def _can_be_cancelled(trial: _Trial) -> None:
    async with trial.session() as session:
        run = await session.send("kit:stall")
        waits = [asyncio.ensure_future(trial.stalled.wait()), asyncio.ensure_future(run.result())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for task in waits:
            task.cancel()
        ended = await asyncio.gather(*waits, return_exceptions=True)
        _expect(trial.stalled.is_set(), f"the run ended before it called the model: {ended[1]}")
        await session.interrupt()
        _expect((await run.result()).status == "cancelled", "an interrupted run must end as cancelled")
        await _ended(session, "kit:again")


async def _logs_a_call(trial: _Trial) -> bool:
    async with trial.session() as session:
        if not trial.has_tool:
            return False
        if trial.can.permissions:
            session.configure(permission_mode="bypassPermissions")
        events, result = await _ended(session, "kit:call")
    _expect(trial.target.exists(), "the tool did not run")
    kinds = [event.type for event in events if event.type in ("tool_started", "tool_result")]
    _expect(kinds == ["tool_started", "tool_result"], f"one call must be one tool_started and one result, not {kinds}")
    _expect(not _of("tool_result", events)[0].is_error, f"the call failed: {_of('tool_result', events)[0].text}")
    texts = [message.text for message in fold(events).messages if message.role == "assistant"]
    _expect((texts, result.text) == (["Calling.", "Called."], "Called."), f"text and call are out of order: {texts}")
    return True


def _gated(answer: str | None) -> Callable[[_Trial], Awaitable[bool]]:
    async def check(trial: _Trial) -> bool:
        async with trial.session() as session:
            if not (trial.has_tool and trial.can.permissions):
                return False
            events, result = await _ended(session, "kit:call", "waiting")
            _expect(not trial.target.exists() and not _of("tool_started", events), "the call began before its answer")
            _expect(list(result.pending) == await trial.rt.pending(), "the request is not in the inbox")
            if answer is None:
                await session.interrupt()
                _expect(not await trial.rt.pending(), "a cancel must close the request")
                await _ended(session, "kit:again")
            else:
                result = await (await session.answer(result.pending[0].id, answer)).result()
                _expect(result.text == "Called.", f"after {answer} the run must go on, not end as {result.status}")
        _expect(trial.target.exists() == (answer == "allow"), f"the tool's effect does not fit the answer {answer}")
        return True

    return check


async def _obeys_a_guard(trial: _Trial) -> bool:
    async with trial.session() as session:
        if not (trial.has_tool and trial.can.permissions):
            return False
        session.configure(permission_mode="bypassPermissions", hooks={"PreToolUse": lambda hook: False})
        events, _ = await _ended(session, "kit:call")
    _expect(not trial.target.exists(), "the tool ran although a hook blocked it")
    _expect([event.is_error for event in _of("tool_result", events)] == [True], "a blocked call needs an error result")
    return True


async def _parks(trial: _Trial) -> bool:
    async with trial.session() as session:
        if not (trial.has_tool and trial.can.permissions and trial.can.durable):
            return False
        _, result = await _ended(session, "kit:call", "waiting")
    async with trial.session(session.id) as later:
        result = await (await later.answer(result.pending[0].id, "allow")).result()
    _expect(result.text == "Called." and trial.target.exists(), "a later runtime did not finish the parked run")
    return True


CHECKS: dict[str, Callable[[_Trial], Awaitable[bool | None]]] = {
    "streams text": _streams_text,
    "remembers": _remembers,
    "keeps sessions apart": _keeps_sessions_apart,
    "reports failure": _reports_failure,
    "can be cancelled": _can_be_cancelled,
    "logs a call": _logs_a_call,
    "asks and is allowed": _gated("allow"),
    "asks and is denied": _gated("deny"),
    "asks and is cancelled": _gated(None),
    "obeys a guard": _obeys_a_guard,
    "parks": _parks,
}


async def check_runner(
    options: MakeOptions,
    *,
    make_file: Callable[[Path], Call] | None = None,
    only: Iterable[str] | None = None,
    timeout: float = 60,
) -> list[str]:
    """Raises AssertionError with each check that failed. Returns those that passed, which leaves out what the
    runner's capabilities do not claim.

    `options(server)` gives a session's options, which point the runner at that server. For a runner that takes no
    `tools`, `make_file(path)` is the model's call that has it create that file.
    """
    names, passed, failures = list(CHECKS if only is None else only), [], []
    for name in set(names) - CHECKS.keys():
        raise ConfigError(f"There is no check {name!r}. Choose from: {', '.join(CHECKS)}.")
    for name in names:
        with tempfile.TemporaryDirectory(prefix="oarlock-kit-") as folder:
            trial = _Trial(Path(folder).resolve(), options, make_file)
            try:
                with trial.server:
                    async with asyncio.timeout(timeout):
                        passed += [name] * (await CHECKS[name](trial) is not False)
            except (AssertionError, OarlockError, TimeoutError) as error:
                failures.append(f"- {name}: {error if str(error) else f'it took more than {timeout:g} s'}")
    _expect(not failures, "\n".join(["The runner does not conform.", *failures]))
    return passed
