"""A process's folded copy of a log, and a cursor that follows one."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from oarlock.protocol.errors import StoreError
from oarlock.protocol.events import Event
from oarlock.protocol.fold import Transcript
from oarlock.store.log import PAGE, Entry, Store, decoded

QUIET_SECONDS = 0.5


class Signal:
    """Wakes those who are waiting now."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def wait(self) -> asyncio.Future[None]:
        self._waiters.append(asyncio.get_running_loop().create_future())
        return self._waiters[-1]

    def fire(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)


class Replica:
    """It folds the stored bytes, never a runner's objects, so that it equals what a later process would load."""

    def __init__(self, store: Store, root_id: str) -> None:
        self.store = store
        self.root_id = root_id
        self.seq = 0
        self.transcript = Transcript()
        self._last = b""

    def apply(self, entries: list[Entry]) -> list[Entry]:
        """Returns the entries that were new."""
        new = [entry for entry in entries if entry[0] > self.seq]
        for entry in new:
            event = decoded(self.root_id, entry)
            self.transcript.apply(event)
            self.seq, self._last = entry
        return new

    async def refresh(self) -> None:
        while True:
            # From the last one that it has, as a deleted session's id can be given to another.
            seq, last = self.seq, self._last
            entries = await self.store.read(self.root_id, max(0, seq - 1))
            if last and entries and entries[0][1] != last:
                raise StoreError(f"Session {self.root_id} was replaced by another with its id. Open it again.")
            self.apply(entries)
            if len(entries) < PAGE:
                return


class Cursor:
    """Reads a log from a position, and then waits for more, whichever process writes it.

    `on_quiet` is called whenever nothing has come for a while, and the log has no owner.
    """

    def __init__(
        self, store: Store, root_id: str, after: int, on_quiet: Callable[[], Awaitable[object]] | None = None
    ) -> None:
        self._on_quiet = on_quiet
        self.store = store
        self.root_id = root_id
        self.seq = after
        self.unread: deque[Entry] = deque()

    async def next(self) -> Event:
        while not self.unread:
            self.unread.extend(await self.fetch())
        entry = self.unread.popleft()
        self.seq = entry[0]
        return decoded(self.root_id, entry)

    async def has_more(self) -> bool:
        if not self.unread:
            self.unread.extend(await self.store.read(self.root_id, self.seq))
        return bool(self.unread)

    async def fetch(self) -> list[Entry]:
        grew = asyncio.Event()
        watch = self.store.watch(self.root_id, grew.set)
        try:
            entries = await self.store.read(self.root_id, self.seq)
            if not entries:
                async with asyncio.timeout(QUIET_SECONDS):
                    await grew.wait()
            return entries
        except TimeoutError:
            # This raises if the session has been deleted.
            if not await self.store.is_owned(self.root_id) and self._on_quiet:
                await self._on_quiet()
            return []
        finally:
            self.store.unwatch(watch)
