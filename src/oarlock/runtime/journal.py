"""The owner's end of a log: it commits events, and only then folds them and tells the readers."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Self

from oarlock.protocol.errors import SessionBusyError
from oarlock.protocol.events import Event
from oarlock.runtime.replica import Replica, Signal
from oarlock.store.log import Appended, Entry, Watch

#: A reader that falls further behind catches up from the store.
RECENT = 32


class Journal:
    """Holds the log's lease while it is entered. `on_change` is called when the log grows or a write fails."""

    def __init__(self, replica: Replica, on_change: Callable[[], object] = lambda: None) -> None:
        self.replica = replica
        self.changed = Signal()
        self.failure: BaseException | None = None
        #: Nothing more is taken from runners.
        self.closed = False
        self.blobs: dict[str, bytes] = {}
        self._store = replica.store
        self._on_change = on_change
        self._queued: list[Event] = []
        self._recent: deque[Entry] = deque(maxlen=RECENT)
        self._in_flight = 0
        self._watch: Watch | None = None

    def __enter__(self) -> Self:
        self.lease = self._store.lease(self.replica.root_id)
        return self

    def __exit__(self, *exc: object) -> None:
        if self._watch:
            self._store.unwatch(self._watch)
        self._queued.clear()
        self.closed = True
        self._store.release(self.lease)

    async def claim(self, *, new: bool = False) -> None:
        self.lease.claimed = True
        if not new:
            await self._store.claim(self.lease)
        self._watch = self._store.watch(self.replica.root_id, self._catch_up, self.lease)
        if not new:
            await self.replica.refresh()

    def since(self, seq: int) -> list[Entry]:
        """The entries after `seq`, if they are still at hand."""
        if self._recent and (skipped := seq + 1 - self._recent[0][0]) >= 0:
            return list(islice(self._recent, skipped, None))
        return []

    def add(self, event: Event) -> None:
        """Commit an event soon, along with whatever else this turn of the event loop brings."""
        if not self._queued:
            asyncio.get_running_loop().call_soon(self._flush)
        self._queued.append(event)

    async def commit(self, events: Sequence[Event]) -> None:
        queued, self._queued = self._queued, []
        await self._settled(self._append([*queued, *events]))

    async def conclude(self, build: Callable[[], Sequence[Event]], *, give_up: bool = True) -> bool:
        """Commit what `build` makes of the log's very end. It may decline, with no events."""
        while True:
            self._flush()
            while self._in_flight:
                await self.changed.wait()
            if not (events := build()):
                return False
            if await self._settled(self._append(events, exact=True, final=give_up)):
                return True

    def _flush(self) -> None:
        if self._queued and not self.failure:
            queued, self._queued = self._queued, []
            self._append(queued)

    def _catch_up(self) -> None:
        def read(done: asyncio.Future[list[Entry]]) -> None:
            if isinstance(done.exception(), SessionBusyError) and not self.lease.given_up:
                # So that its commands are stopped now, and not when it next has something to append.
                self.failure = self.failure or done.exception()
                self._took([])
            # Another failure is harmless: the next append brings the same entries.
            elif not done.exception():
                # Even with no entries: another user of the replica may have folded them, and woken nobody.
                self._took(done.result())
                if done.result():
                    self._catch_up()

        if not self.lease.given_up:
            self._store.read(self.replica.root_id, self.replica.seq, self.lease).add_done_callback(read)

    def _append(self, events: Sequence[Event], *, exact: bool = False, final: bool = False) -> asyncio.Future[bool]:
        if self.failure:
            raise self.failure
        blobs = dict(self.blobs)
        self.blobs.clear()
        self._in_flight += 1
        # The caller waits on a future of its own, so that cancelling it cannot keep the fold from the log.
        accepted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._store.append(
            self.replica.root_id,
            events,
            lease=self.lease,
            after=self.replica.seq,
            exact=exact,
            give_up=final,
            blobs=blobs,
        ).add_done_callback(partial(self._appended, accepted, final))
        return accepted

    def _appended(self, accepted: asyncio.Future[bool], final: bool, done: asyncio.Future[Appended]) -> None:
        self._in_flight -= 1
        self.failure = self.failure or done.exception()
        entries, written = ([], False) if done.exception() else done.result()
        self.lease.given_up |= final and written
        if not accepted.cancelled():
            accepted.set_result(written)
        self._took(entries)

    def _took(self, entries: list[Entry]) -> None:
        try:
            if self._recent and self._recent[-1][0] != self.replica.seq:
                self._recent.clear()
            self._recent.extend(self.replica.apply(entries))
        except Exception as error:
            self.failure = self.failure or error
        self.changed.fire()
        self._on_change()

    async def _settled(self, accepted: asyncio.Future[bool]) -> bool:
        written = await accepted
        if self.failure:
            raise self.failure
        return written
