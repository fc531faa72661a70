"""One run's events, for `async for`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from oarlock.protocol.answers import Said
from oarlock.protocol.events import Event
from oarlock.runtime.host import Host
from oarlock.runtime.run import HostCursor, Run

if TYPE_CHECKING:
    from oarlock.runtime.session import Session


class EventStream:
    """Starts its run when the first event is asked for, and ends on a `result`. Leaving it early stops the run."""

    def __init__(self, session: "Session", start: Callable[[], Awaitable[Host]]) -> None:
        self._session = session
        self._start = start
        self._host: Host | None = None
        self._cursor: HostCursor | None = None
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._ended:
            raise StopAsyncIteration
        try:
            if self._cursor is None:
                self._host = await self._start()
                self._host.read_to(-1)
                self._cursor = HostCursor(self._host, await self._host.begun(), holds=True)
            event = await self._cursor.next()
        except BaseException:
            await self.aclose()
            raise
        if event.type == "result" and event.status == "waiting" and (host := self._host):
            self._ended, self._host = True, None
            host.read_to(None)
            await host.settled()
        elif event.type == "result":
            await self.aclose()
        return event

    async def answer(self, request_id: str, answer: Said) -> Run:
        """Answer a `request_opened` from inside the loop, and the run goes on in this stream."""
        return await self._session.answer(request_id, answer)

    async def steer(self, text: str) -> None:
        """Say something to the run. The model sees it before its next step."""
        await self._session.steer(text)

    async def aclose(self) -> None:
        """Stop the run if it is still going, and wait until it has stopped."""
        self._ended = True
        if self._host:
            self._host.cancel()
            await self._host.done()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        # `break` tells an iterator nothing, but it drops the last reference to it.
        if self._host:
            with suppress(RuntimeError):  # The loop has closed.
                self._host.cancel()
