"""One agent's process: started for a session, heard in order, kept warm between turns, and gone when it is closed."""

import asyncio
import json
import re
import tempfile
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from oarlock.protocol.codec import encode
from oarlock.protocol.errors import OarlockError, RunnerError
from oarlock.runners.callbacks import describe
from oarlock.runners.contract import RunContext
from oarlock.runners.installed.catalog import Known
from oarlock.runners.installed.handoff import Part
from oarlock.runners.plain import Plain
from oarlock.tools.child import Child, Stderr, spawned

T = TypeVar("T")
Json = dict[str, Any]
INTERRUPT_SECONDS = 1.0
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class _Asked(NamedTuple):
    decide: Callable[[RunContext], Awaitable[Any]]
    decided: "asyncio.Future[Any]"


class AgentProcess:
    """A task of its own starts and ends it, so any task may close it. An adapter fills in the methods at the end."""

    def __init__(self, ctx: RunContext, known: Known, path: str, idle_timeout: float, resume: str | None) -> None:
        self.agent, self.known, self.path, self.resume = ctx.agent, known, path, resume
        self.session = ""
        #: What it keeps in the log with its session, such as totals that it counts on from.
        self.state: Json = {}
        #: The last token that was logged for it. Another means that the conversation has moved on without it.
        self.token: str | None = None
        #: The turn has ended, and a command of it has not.
        self.left_running = False
        self.turn_over = asyncio.Event()
        self.turn_over.set()
        self._idle_timeout, self._stderr, self._noise = idle_timeout, Stderr(), ""
        self._inbox: asyncio.Queue[Json | _Asked | Exception | None] = asyncio.Queue()
        self._deciding: dict[asyncio.Future[Any], asyncio.Task[Any] | None] = {}
        self._over = asyncio.Event()
        self._ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._failure: Exception | None = None
        self._child: Child | None = None
        self._task = asyncio.create_task(self._own())

    @property
    def usable(self) -> bool:
        return self._task.get_loop() is asyncio.get_running_loop() and not (self._task.done() or self._over.is_set())

    async def started(self) -> None:
        seconds = self._idle_timeout
        await asyncio.wait([self._ready, self._task], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if isinstance(self._failure, OarlockError) and not isinstance(self._failure, RunnerError):
            raise self._failure
        if not self._ready.done():
            cause = describe(self._failure) if self._failure else f"it did not answer in {seconds:g} s (idle_timeout)"
            raise self.failed(f"could not be started: {cause}")

    def failed(self, what: str) -> RunnerError:
        said = _COLOURS.sub("", str(self._stderr)) or self._noise
        return RunnerError(
            f"{self.known.title} {what.removesuffix('.')}." + (f" Its last output: {said}" if said else "")
        )

    def close_soon(self) -> None:
        """Any thread may call this."""
        with suppress(RuntimeError):  # The loop has closed.
            self._task.get_loop().call_soon_threadsafe(self._over.set)

    async def closed(self) -> None:
        if self._task.get_loop() is asyncio.get_running_loop():
            await asyncio.wait([self._task])

    async def _own(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                argv, env = self.command(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="oarlock-"))))
                child = self._child = await stack.enter_async_context(
                    spawned([self.path, *argv], self.agent.setup.cwd, env, self._stderr)
                )
                jobs: list[asyncio.Task[Any]] = [
                    asyncio.create_task(job)
                    for job in (self._read(child), self._over.wait(), child.track(self._in_turn))
                ]
                jobs.append(opening := asyncio.create_task(self.open(stack)))
                stack.push_async_callback(_stop, jobs)
                await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
                if opening.done():
                    self.session = opening.result()
                    self._ready.set_result(None)
                    await asyncio.wait(jobs[:-1], return_when=asyncio.FIRST_COMPLETED)
                elif not self._over.is_set():
                    raise RunnerError(self._ending())
        except Exception as error:
            self._failure = error
        finally:
            self._over.set()
            self._inbox.put_nowait(None)

    def _in_turn(self) -> bool:
        return not self.turn_over.is_set()

    def _ending(self) -> str:
        code = self._child.process.returncode if self._child else None
        return "it closed its output" if code is None else f"it exited with code {code}"

    async def _read(self, child: Child) -> None:
        async for line in child.lines():
            try:
                message = json.loads(line.decode(errors="replace"))
            except (ValueError, RecursionError):
                message = None
            try:
                self.route(message | {})
            except (TypeError, LookupError, AttributeError):
                self._noise = line[-500:].decode(errors="replace")
        await child.ended(0.5)  # Time for its last words on stderr.

    def send(self, message: Json) -> None:
        self.send_line(encode(message))

    def send_line(self, line: bytes) -> None:
        assert self._child
        self._child.send(line)

    def turn_down(self, request: Json) -> None:
        """Answer a JSON-RPC request for something that we do not offer."""
        self.send({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "Not offered."}})

    def deliver(self, message: Json) -> None:
        """For the turn to read. What comes between turns is dropped."""
        if not self.turn_over.is_set():
            self._inbox.put_nowait(message)

    def ask(self, decide: Callable[[RunContext], Awaitable[T]]) -> "asyncio.Future[T | None]":
        """Decide something once the turn has read all that came before it. None if there is no turn to do that.

        Cancelling the future withdraws the question, as an agent may do.
        """
        decided: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        if self.turn_over.is_set():
            decided.set_result(None)
        else:
            self._deciding[decided] = None
            decided.add_done_callback(self._forget)
            self._inbox.put_nowait(_Asked(decide, decided))
        return decided

    def _forget(self, decided: "asyncio.Future[Any]") -> None:
        if (task := self._deciding.pop(decided, None)) and decided.cancelled():
            task.cancel()

    async def next(self, ctx: RunContext) -> Json:
        """The turn's next message. Raises RunnerError if the process ends or stalls."""
        while True:
            try:
                async with asyncio.timeout(self._idle_timeout):
                    item = await self._inbox.get()
            except TimeoutError:
                if self._deciding or self.is_working(ctx):
                    continue
                raise self.failed(f"was silent for {self._idle_timeout:g} s (idle_timeout), and was stopped") from None
            if item is None:
                raise self.failed(f"stopped in the middle of its turn: {self._ending()}")
            if isinstance(item, Exception):
                raise item
            if not isinstance(item, _Asked):
                return item
            if not item.decided.done():
                self._deciding[item.decided] = asyncio.create_task(self._decide(ctx, item))

    async def _decide(self, ctx: RunContext, asked: _Asked) -> None:
        value = None
        try:
            value = await asked.decide(ctx)
        except Exception as error:
            self._inbox.put_nowait(error)
        finally:
            if not asked.decided.done():
                asked.decided.set_result(value)

    def begin_turn(self) -> None:
        self.unread()
        self.turn_over.clear()

    async def end_turn(self) -> None:
        """A turn that was cut short ends with the process, as an agent's own interrupt may leave commands running."""
        deciding, self._deciding = self._deciding, {}
        try:
            if cut_short := not self.turn_over.is_set():
                with suppress(Exception):
                    async with asyncio.timeout(INTERRUPT_SECONDS):
                        stopping = asyncio.create_task(self.interrupt())
                        await asyncio.sleep(0)
                        await _refuse(deciding)
                        await stopping
                        if self.usable:
                            await self.turn_over.wait()
        finally:
            await _refuse(deciding)
            if cut_short or self.left_running:
                self._over.set()
                await self.closed()

    def unread(self) -> list[Json]:
        """What came after the turn had stopped reading."""
        items = (self._inbox.get_nowait() for _ in range(self._inbox.qsize()))
        return [item for item in items if isinstance(item, dict)]

    def last_words(self) -> list[Plain]:
        """What an interrupted turn has still reported."""
        return []

    def is_working(self, ctx: RunContext) -> bool:
        return any(call.started is not None and not call.result for call in ctx.transcript.calls.values())

    def command(self, folder: Path) -> tuple[list[str], dict[str, str]]:
        """Its arguments and environment. `folder` is private, and lasts as long as the process."""
        raise NotImplementedError

    async def open(self, stack: AsyncExitStack) -> str:
        """Shake hands, and start a session of the agent's or take up `resume`. Returns its id."""
        raise NotImplementedError

    def route(self, message: Json) -> None:
        """Called with each message as it comes. It sets `turn_over` after it has delivered a turn's last."""
        raise NotImplementedError

    def turn(self, ctx: RunContext, parts: list[Part]) -> AsyncGenerator[Plain, None]:
        raise NotImplementedError

    async def interrupt(self) -> None:
        raise NotImplementedError


def client_info() -> Json:
    return {"name": "oarlock", "version": version("oarlock")}


async def _stop(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _refuse(deciding: dict[asyncio.Future[Any], asyncio.Task[Any] | None]) -> None:
    for decided in deciding:
        if not decided.done():
            decided.set_result(None)
    await _stop(list(filter(None, deciding.values())))
