"""The event log: who may append to it, appending, reading, and hearing that it grew.

A session and the sessions of its child runs share one log, named by the root session, and one sequence of numbers.
"""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from oarlock.protocol.blanking import blanked_event
from oarlock.protocol.codec import decode_event, encode_event
from oarlock.protocol.errors import NotFoundError, SessionBusyError, StoreError
from oarlock.protocol.events import Event
from oarlock.store import changes
from oarlock.store.projections import project
from oarlock.store.sqlite import Database

PAGE = 1000
#: To `watch` the changes to all runs and requests.
CHANGES = "changes"
Entry = tuple[int, bytes]


@dataclass(eq=False)
class Lease:
    """The right to write a log. `secrets` are blanked out of whatever is appended under it."""

    root_id: str
    owner: str
    epoch: int = 1
    secrets: Iterable[str] = ()
    #: Whether the store may name this lease as the log's owner.
    claimed: bool = False
    given_up: bool = False
    #: Whether the owner before it had died.
    taken_over: bool = False


@dataclass(eq=False)
class Watch:
    root_id: str
    wake: Callable[[], object]
    #: The watcher's own lease: it needs no word of what it appended itself.
    lease: Lease | None
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    seq: int = 0


class Appended(NamedTuple):
    """All that follows the position that the writer knew: others' entries, then its own if they were accepted."""

    entries: list[Entry]
    accepted: bool


class Store:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.db = Database(path, self._poll)
        self._held: set[str] = set()
        self._watches: dict[str, tuple[Watch, ...]] = {}
        self._data_version = 0

    def missing(self, kind: str, id: str) -> NotFoundError:
        return NotFoundError(f"There is no {kind} {id!r} in the store {self.path or 'in memory'}.")

    def lease(self, root_id: str) -> Lease:
        """A lease that can start a new log, or `claim` an existing one. It must be released."""
        lease = Lease(root_id, f"{self.db.presence.id}:{os.urandom(6).hex()}")
        self._held.add(lease.owner)
        return lease

    async def claim(self, lease: Lease) -> None:
        """Become the log's one writer, unless a live owner has it."""

        def work(db: sqlite3.Connection) -> tuple[int, bool]:
            row = db.execute("SELECT epoch, owner FROM sessions WHERE id = ?", (lease.root_id,)).fetchone()
            if row is None:
                raise self.missing("session", lease.root_id)
            if self.alive(row[1]):
                raise SessionBusyError(
                    f"Session {lease.root_id} is busy with a run. Wait for its result, or cancel it, and try again."
                )
            self.db.presence.announce()
            db.execute("UPDATE sessions SET epoch = epoch + 1, owner = ? WHERE id = ?", (lease.owner, lease.root_id))
            return int(row[0]) + 1, row[1] is not None

        lease.epoch, lease.taken_over = await self.db.run(work, writes=True)

    def release(self, lease: Lease) -> None:
        self._held.discard(lease.owner)
        if lease.claimed and not lease.given_up:
            clear = "UPDATE sessions SET owner = NULL WHERE id = ? AND owner = ?"
            self.db.run_unattended(lambda db: db.execute(clear, (lease.root_id, lease.owner)))

    async def is_owned(self, root_id: str) -> bool:
        def work(db: sqlite3.Connection) -> bool:
            row = db.execute("SELECT owner FROM sessions WHERE id = ?", (root_id,)).fetchone()
            if row is None:
                raise self.missing("session", root_id)
            return self.alive(row[0])

        return await self.db.run(work)

    def alive(self, owner: str | None) -> bool:
        if owner is None:
            return False
        process = owner.partition(":")[0]
        return owner in self._held if process == self.db.presence.id else self.db.presence.alive(process)

    def append(
        self,
        root_id: str,
        events: Sequence[Event],
        *,
        lease: Lease | None = None,
        after: int | None = None,
        exact: bool = False,
        give_up: bool = False,
        blobs: Mapping[str, bytes] | None = None,
        secrets: Iterable[str] = (),
    ) -> asyncio.Future[Appended]:
        """Number, stamp and commit events. With `exact`, only if the log still ends at `after`.

        `give_up` ends the lease in the same transaction, so that whoever sees these events can claim the log.
        """

        def work(db: sqlite3.Connection) -> Appended:
            now = time.time()
            row = db.execute("SELECT seq, epoch, owner FROM sessions WHERE id = ?", (root_id,)).fetchone()
            seq, epoch, owner = row or self._create(db, root_id, lease if after == 0 else None, now)
            if lease and (epoch, owner) != (lease.epoch, lease.owner):
                raise _lost(root_id)
            if (after or 0) > seq:
                raise StoreError(f"Session {root_id} was replaced by an older copy of it. Open it again.")
            entries = [] if after in (None, seq) else _read(db, root_id, after or 0, seq)
            if exact and entries:
                return Appended(entries, False)
            for event in events:
                seq += 1
                event = stamped(event, seq, round(now, 3))
                data = blanked_event(encode_event(event), lease.secrets if lease else secrets)
                project(db, event, data)
                if changes.note(db, event):
                    self._hint(CHANGES, 0, None)
                db.execute("INSERT INTO events VALUES (?, ?, ?)", (root_id, seq, data))
                entries.append((seq, data))
            for digest, data in (blobs or {}).items():
                db.execute("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", (digest, data))
                db.execute("INSERT INTO blob_uses VALUES (?, ?) ON CONFLICT DO NOTHING", (root_id, digest))
            db.execute(
                "UPDATE sessions SET seq = ?, owner = ?, updated_at = ? WHERE id = ?",
                (seq, None if give_up else owner, now, root_id),
            )
            # A watcher reads through this same queue, so it cannot get ahead of the commit.
            self._hint(root_id, seq, lease)
            return Appended(entries, True)

        return self.db.run(work, writes=True)

    def _create(self, db: sqlite3.Connection, id: str, lease: Lease | None, now: float) -> tuple[int, int, str]:
        if lease is None:
            raise self.missing("session", id)
        self.db.presence.announce()
        db.execute(
            "INSERT INTO sessions (id, root_id, epoch, owner, created_at, updated_at) VALUES (?, ?, ?, ?, ?, ?)",
            (id, id, lease.epoch, lease.owner, now, now),
        )
        return 0, lease.epoch, lease.owner

    def read(self, root_id: str, after: int, lease: Lease | None = None) -> asyncio.Future[list[Entry]]:
        """Up to PAGE entries. With a `lease`, only if nobody has claimed the log since."""

        def work(db: sqlite3.Connection) -> list[Entry]:
            later = "SELECT 1 FROM sessions WHERE id = ? AND epoch > ?"
            if lease and db.execute(later, (root_id, lease.epoch)).fetchone():
                raise _lost(root_id)
            return _read(db, root_id, after, after + PAGE)

        return self.db.run(work)

    async def blob(self, digest: str) -> bytes:
        row = await self.db.run(lambda db: db.execute("SELECT data FROM blobs WHERE digest = ?", (digest,)).fetchone())
        if row is None:
            raise StoreError(f"{self.db.name} has lost the attachment {digest}.")
        return bytes(row[0])

    def watch(self, root_id: str, wake: Callable[[], object], lease: Lease | None = None) -> Watch:
        """Call `wake` on this loop when the log may have grown, by anyone's hand. Read once after this."""
        watch = Watch(root_id, wake, lease)
        self._watches[root_id] = (*self._watches.get(root_id, ()), watch)
        return watch

    def unwatch(self, watch: Watch) -> None:
        if rest := tuple(other for other in self._watches.get(watch.root_id, ()) if other is not watch):
            self._watches[watch.root_id] = rest
        else:
            self._watches.pop(watch.root_id, None)

    def _hint(self, root_id: str, seq: int, author: Lease | None) -> None:
        for watch in self._watches.get(root_id, ()):
            if author is None or watch.lease is author:
                watch.seq = seq
            if author is None or watch.lease is not author:
                with suppress(RuntimeError):  # The loop has closed.
                    watch.loop.call_soon_threadsafe(watch.wake)

    def _poll(self, db: sqlite3.Connection) -> bool:
        """Look for other connections' appends."""
        if self._watches and (version := db.execute("PRAGMA data_version").fetchone()[0]) != self._data_version:
            self._data_version = version
            self._hint(CHANGES, 0, None)
            for root_id, watches in self._watches.copy().items():
                row = db.execute("SELECT seq FROM sessions WHERE id = ?", (root_id,)).fetchone()
                if row and any(watch.seq != row[0] for watch in watches):
                    self._hint(root_id, row[0], None)
        return bool(self._held or self._watches)


def _lost(root_id: str) -> SessionBusyError:
    return SessionBusyError(f"Session {root_id} now belongs to another process.")


def decoded(root_id: str, entry: Entry) -> Event:
    try:
        return decode_event(entry[1])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StoreError(f"Entry {entry[0]} of session {root_id} is damaged: {error}") from error


def stamped(event: Event, seq: int, ts: float) -> Event:
    if event.type == "child":
        return msgspec.structs.replace(event, seq=seq, ts=ts, event=stamped(event.event, seq, ts))
    return msgspec.structs.replace(event, seq=seq, ts=ts)


def _read(db: sqlite3.Connection, root_id: str, after: int, last: int) -> list[Entry]:
    sql = "SELECT seq, data FROM events WHERE root_id = ? AND seq > ? AND seq <= ? ORDER BY seq"
    return db.execute(sql, (root_id, after, last)).fetchall()
