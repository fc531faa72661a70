"""A server's session, run and stream of events, as the library has them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import aclosing, suppress
from typing import Any, Self, Unpack

from oarlock.client.transport import part, raised
from oarlock.client.wire import Wire, as_data, typing_of
from oarlock.models.endpoint import provider_in
from oarlock.protocol.answers import Said
from oarlock.protocol.api import Handle
from oarlock.protocol.codec import decode_event
from oarlock.protocol.content import Message
from oarlock.protocol.errors import ConfigError, NotFoundError, OarlockError, UnavailableError, checked
from oarlock.protocol.events import Event, Result, Rewound
from oarlock.protocol.records import RunInfo, SessionInfo
from oarlock.protocol.requests import Answer, Request
from oarlock.runtime.branching import Files, Point
from oarlock.runtime.merging import CREDENTIALS, needs_of
from oarlock.runtime.options import Options, checked_options
from oarlock.runtime.prompt import Attachments
from oarlock.runtime.run import typed

#: A session logs these by name only, so they are sent again to continue one of its runs.
_UNLOGGED = ("api_key", "headers", "env", "mcp_servers")
#: A server gives a run in another process ten.
CANCEL_SECONDS = 12.0


async def events_of(wire: Wire, id: str, after: int, follow: bool) -> AsyncIterator[Event]:
    async for data in wire.http.stream(f"/runs/{part(id)}/events", after, follow=follow):
        yield decode_event(data)


async def cancelled(wire: Wire, id: str) -> Result | None:
    try:
        async with asyncio.timeout(CANCEL_SECONDS):
            result: Result | None = await wire.http.call("POST", f"/runs/{part(id)}/cancel", Result | None)
    except TimeoutError:
        raise UnavailableError(f"{wire.http.url} does not answer.") from None
    return result


async def started(wire: Wire, path: str, body: dict[str, Any], options: Mapping[str, Any]) -> "RemoteRun":
    return RemoteRun(wire, await wire.http.send("POST", path, Handle, body | {"mode": "background"}), options)


async def answered(wire: Wire, id: str, said: Said, options: Mapping[str, Any]) -> "RemoteRun":
    if isinstance(said, Answer):
        response: dict[str, Any] = {"decision": said.decision, "text": said.text, "choices": said.choices}
    else:
        response = {"answer": said}
    body = {"response": response, "options": await wire.options(options)}
    return await started(wire, f"/requests/{part(id)}/answer", body, options)


async def finished(starting: Awaitable["RemoteRun"]) -> Result:
    """As in a Runtime, cancelling the caller cancels the run."""
    run = asyncio.ensure_future(starting)
    try:
        return await (await asyncio.shield(run)).result()
    except asyncio.CancelledError:
        with suppress(OarlockError):
            await (await run).cancel()
        raise


class RemoteRun:
    def __init__(self, wire: Wire, handle: Handle, options: Mapping[str, Any]) -> None:
        self.id, self.session_id, self.after = handle.run_id, handle.session_id, handle.after
        self.blocked = handle.blocked and raised(handle.blocked)
        self._wire, self._options = wire, options

    def events(self) -> AsyncIterator[Event]:
        """Its events from where it was taken up, through the next `result`. Leaving early does not stop it."""
        return self._events_after(self.after)

    async def result(self) -> Result:
        """Wait until it ends or parks again. Raises for status `error`."""
        return checked([event async for event in self.events() if event.type == "result"][-1])

    async def _events_after(self, seq: int) -> AsyncIterator[Event]:
        if self.blocked:
            raise self.blocked
        # With what the log does not hold, so that a server that was restarted can go on with it.
        unlogged = checked_options({name: self._options.get(name) for name in _UNLOGGED})
        body = {
            "mode": "stream",
            "options": as_data({name: self._options[name] for name in needs_of(unlogged)}, check_folders=False),
        }
        async with aclosing(self._wire.http.stream(f"/runs/{self.id}/attach", seq, body)) as frames:
            async for data in frames:
                if (event := decode_event(data)).type == "result":
                    break
                yield event
            else:
                raise UnavailableError(f"The stream of {self.id} ended before its result.")
        yield typed(event, typing_of(self._options))

    async def cancel(self) -> Result | None:
        return await cancelled(self._wire, self.id)


class RemoteStream:
    """Starts its run when the first event is asked for, and ends on a `result`. Leaving it early stops the run."""

    def __init__(self, session: "RemoteSession", prompt: str, attachments: Attachments) -> None:
        self._session, self._prompt, self._attachments = session, prompt, attachments
        self._run: RemoteRun | None = None
        self._events: AsyncIterator[Event] | None = None
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._ended:
            raise StopAsyncIteration
        try:
            if self._events is None:
                await self._begin()
            assert self._events and self._run
            # The server does not wait for a reader, so it parks a run that the reader has already answered.
            while (event := await anext(self._events)).type == "result" and await self._is_outdated(event):
                self._events = self._run._events_after(event.seq)
        except BaseException:
            await self.aclose()
            raise
        if event.type == "result":
            self._ended, self._run, self._events = True, None, None
        return event

    async def _begin(self) -> None:
        starting = asyncio.ensure_future(self._session.send(self._prompt, attachments=self._attachments, queue=False))
        try:
            await asyncio.shield(starting)
        finally:
            self._run = await starting
        self._events = self._run.events()

    async def _is_outdated(self, result: Result) -> bool:
        if result.status == "waiting":
            async for event in events_of(self._session._wire, result.run_id, result.seq, False):
                if event.type == "request_closed":
                    return True
        return False

    async def answer(self, request_id: str, answer: Said) -> RemoteRun:
        return await self._session.answer(request_id, answer)

    async def steer(self, text: str) -> None:
        await self._session.steer(text)

    async def aclose(self) -> None:
        run, self._run, self._events, self._ended = self._run, None, None, True
        if run:
            with suppress(OarlockError):
                await run.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        if self._run and (loop := asyncio._get_running_loop()):
            self._session._wire.later(loop.create_task(self._run.cancel()))


class RemoteSession:
    """It is stored as soon as it is opened. Its MCP servers and background commands last for a run."""

    def __init__(self, wire: Wire, info: SessionInfo, options: Mapping[str, Any]) -> None:
        self._wire, self._options, self._closed = wire, {k: v for k, v in options.items() if v is not None}, False
        self._attach(info)

    def _attach(self, info: SessionInfo) -> None:
        self.id, self._cwd, self._path = info.id, info.cwd, f"/sessions/{info.id}"
        self._own: list[str] = []
        self._followed: int | None = None if info.runs or info.forked_from else 0

    @property
    def _folder(self) -> Any:
        return self._options.get("cwd") or self._cwd

    async def prompt(self, prompt: str, *, attachments: Attachments = ()) -> Result:
        return await finished(self.send(prompt, attachments=attachments, queue=False))

    def query(self, prompt: str, *, attachments: Attachments = ()) -> RemoteStream:
        return RemoteStream(self, prompt, attachments)

    async def send(
        self, prompt: str, *, attachments: Attachments = (), queue: bool = True, idempotency_key: str | None = None
    ) -> RemoteRun:
        if self._closed:
            raise ConfigError(f"This session is closed. Open it again with resume={self.id!r}.")
        body = await self._wire.input(prompt, attachments, self._folder) | await self._configuration()
        body |= {"queue": queue, "idempotency_key": idempotency_key}
        run = await started(self._wire, f"{self._path}/runs", body, self._options)
        self._own.append(run.id)
        self._followed = run.after if self._followed is None else self._followed
        return run

    async def events(self) -> AsyncIterator[Event]:
        if self._followed is None:
            self._followed = max([0, *[event.seq async for event in events_of(self._wire, self.id, 0, False)]])
        async for event in events_of(self._wire, self.id, self._followed, True):
            self._followed = event.seq
            yield typed(event, typing_of(self._options)) if event.type == "result" else event

    async def steer(self, text: str, *, attachments: Attachments = ()) -> None:
        body = await self._wire.input(text, attachments, self._folder)
        await self._wire.http.call("POST", f"{self._path}/steer", None, body)

    async def answer(self, request_id: str, answer: Said) -> RemoteRun:
        request = await self._wire.http.get(f"/requests/{part(request_id)}", Request)
        if request.root_id != self.id:
            raise NotFoundError(f"Request {request.id} belongs to session {request.root_id}, not to {self.id}.")
        return await answered(self._wire, request.id, answer, self._for_this_run())

    async def resume(self) -> RemoteRun:
        options = self._for_this_run()
        return await started(
            self._wire, f"{self._path}/resume", {"options": await self._wire.options(options)}, options
        )

    async def compact(self, instructions: str = "") -> Result:
        body = {"instructions": str(instructions)} | await self._configuration()
        try:
            return checked(await self._wire.http.send("POST", f"{self._path}/compact", Result, body))
        except asyncio.CancelledError:
            with suppress(OarlockError):
                await self.interrupt()
            raise

    def configure(self, /, **options: Unpack[Options]) -> None:
        as_data(options, check_folders=False)
        old, new = self._options.get("model"), options.get("model", self._options.get("model"))
        moved = old != new and not (provider_in(str(old)) and provider_in(str(old)) == provider_in(str(new)))
        self._options = {key: value for key, value in self._options.items() if not (moved and key in CREDENTIALS)}
        self._options |= options

    async def save(self) -> None:
        """It is stored already."""

    async def messages(self) -> list[Message]:
        return await self._wire.http.items(f"{self._path}/messages", Message)

    async def fork(self, *, at: Point = None, before: Point = None) -> "RemoteSession":
        info = await self._wire.http.send("POST", f"{self._path}/fork", SessionInfo, {"at": at, "before": before})
        return RemoteSession(self._wire, info, self._options if at is before is None else self._unlogged())

    async def rewind(self, *, at: Point = None, before: Point = None, files: Files = False) -> Rewound:
        body = {"at": at, "before": before, "files": files}
        return await self._wire.http.send("POST", f"{self._path}/rewind", Rewound, body)

    async def interrupt(self) -> None:
        await cancelled(self._wire, self.id)

    async def clear(self) -> None:
        await self._stop_own_run()
        self._attach(
            await self._wire.http.send("POST", f"{self._path}/clear", SessionInfo, await self._configuration())
        )

    async def close(self) -> None:
        """Cancel a run of this handle's that is going on. One that waits stays."""
        self._closed = True
        await self._stop_own_run()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc: object) -> None:
        await self.close()

    async def _stop_own_run(self) -> None:
        with suppress(NotFoundError):
            runs = await self._wire.http.items(f"{self._path}/runs", RunInfo) if self._own else []
            first = next((run for run in runs if run.ended_at is None and not run.parent_id), None)
            if first and first.id in self._own and first.status != "waiting":
                await cancelled(self._wire, first.id)

    async def _configuration(self) -> dict[str, Any]:
        reset = [name for name, value in self._options.items() if value is None]
        return {"options": await self._wire.options(self._options), "reset": reset}

    def _unlogged(self) -> dict[str, Any]:
        return {name: value for name, value in self._options.items() if name in (*_UNLOGGED, "output_type")}

    def _for_this_run(self) -> dict[str, Any]:
        """What the handle was opened with overrides the log once, and not the options of every later run."""
        return self._unlogged() if self._own else self._options
