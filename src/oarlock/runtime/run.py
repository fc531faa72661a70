"""A handle on a run that goes on by itself, here or in another process."""

from collections.abc import AsyncIterator

from oarlock.protocol.errors import OarlockError, checked
from oarlock.protocol.events import Event, Result
from oarlock.runtime.host import Host
from oarlock.runtime.replica import Cursor
from oarlock.store.log import Entry, Store


class HostCursor(Cursor):
    """Follows a run that is hosted on this loop, from memory while it keeps up. `holds` keeps it from parking."""

    def __init__(self, host: Host, after: int, *, holds: bool) -> None:
        replica = host.journal.replica
        super().__init__(replica.store, replica.root_id, after)
        self._host, self._holds = host, holds

    async def next(self) -> Event:
        event = await super().next()
        return self._host.typed(event) if event.type == "result" else event

    async def fetch(self) -> list[Entry]:
        host, journal = self._host, self._host.journal
        if self.seq < journal.replica.seq:
            return journal.since(self.seq) or await self.store.read(self.root_id, self.seq)
        if host.task.done():
            await host.result()
            return await super().fetch()
        if self._holds:
            host.read_to(self.seq)
        await journal.changed.wait()
        return []


class Run:
    """`blocked` says why nobody is continuing it, when this process lacks what the run needs."""

    def __init__(
        self,
        store: Store,
        session_id: str,
        id: str,
        after: int,
        host: Host | None = None,
        blocked: OarlockError | None = None,
    ) -> None:
        self.id = id
        self.session_id = session_id
        self.blocked = blocked
        self._store, self._after, self._host = store, after, host

    async def events(self) -> AsyncIterator[Event]:
        """Its events from where it was taken up, through the next `result`. Leaving early does not stop it."""
        if self.blocked:
            raise self.blocked
        if self._host:
            # Whoever waits here may be the very reader that the host is waiting for.
            self._host.read_to(None)
            cursor: Cursor = HostCursor(self._host, self._after, holds=False)
        else:
            cursor = Cursor(self._store, self.session_id, self._after)
        while True:
            event = await cursor.next()
            if event.run_id != self.id:
                continue
            if event.type == "result" and self._host:
                await self._host.done()
            yield event
            if event.type == "result":
                return

    async def result(self) -> Result:
        """Wait until it ends or parks again. Raises for status `error`, as `prompt` does."""
        results = [event async for event in self.events() if event.type == "result"]
        return checked(results[0])
