"""The event log: who may append to it, appending, reading, and hearing that it grew.

A session and the sessions of its child runs share one log, named by the root session, and one sequence of numbers.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from oarlock.protocol.blanking import blanked_event
from oarlock.protocol.codec import decode_event, encode_event
from oarlock.protocol.errors import NotFoundError, SessionBusyError, StoreError, needing
from oarlock.protocol.events import Event
from oarlock.store import changes, sqlite
from oarlock.store.database import Connection, Database
from oarlock.store.location import Place
from oarlock.store.projections import project

PAGE = 1000
#: To `watch` the changes to all runs and requests.
CHANGES = "changes"
Entry = tuple[int, bytes]
_EXTEND = "UPDATE sessions SET seq = ?, owner = ?, updated_at = ? WHERE id = ?"
_IF_UNCHANGED = " AND seq = ? AND epoch = ? AND owner = ?"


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
    def __init__(self, place: Place) -> None:
        #: Its file, if it has one.
        self.path = place if isinstance(place, Path) else None
        self.in_memory = place is None
        self.db: Database = _postgres(place, self) if isinstance(place, str) else sqlite.Database(place, self)
        self._held: set[str] = set()
        self._watches: dict[str, tuple[Watch, ...]] = {}

    def missing(self, kind: str, id: str) -> NotFoundError:
        return NotFoundError(f"There is no {kind} {id!r} in the store {self.db.place}.")

    def lease(self, root_id: str) -> Lease:
        """A lease that can start a new log, or `claim` an existing one. It must be released."""
        lease = Lease(root_id, f"{self.db.process}:{os.urandom(6).hex()}")
        self._held.add(lease.owner)
        return lease

    async def claim(self, lease: Lease) -> None:
        """Become the log's one writer, unless a live owner has it."""

        def work(db: Connection) -> tuple[int, bool]:
            row = db.execute(
                f"SELECT epoch, owner FROM sessions WHERE id = ?{db.for_update}", (lease.root_id,)
            ).fetchone()
            if row is None:
                raise self.missing("session", lease.root_id)
            if self.alive(db, row[1]):
                raise SessionBusyError(
                    f"Session {lease.root_id} is busy with a run. Wait for its result, or cancel it, and try again."
                )
            db.announce()
            db.dequeue(lease.root_id)
            db.execute("UPDATE sessions SET epoch = epoch + 1, owner = ? WHERE id = ?", (lease.owner, lease.root_id))
            return int(row[0]) + 1, row[1] is not None

        lease.epoch, lease.taken_over = await self.db.run(work, writes=True, log=lease.root_id)

    def release(self, lease: Lease) -> None:
        def work(db: Connection) -> None:
            clear = "UPDATE sessions SET owner = NULL WHERE id = ? AND owner = ?"
            if db.execute(clear, (lease.root_id, lease.owner)).rowcount:
                db.enqueue(lease.root_id)

        self._held.discard(lease.owner)
        if lease.claimed and not lease.given_up:
            self.db.run_unattended(work, lease.root_id)

    async def is_owned(self, root_id: str) -> bool:
        def work(db: Connection) -> bool:
            row = db.execute("SELECT owner FROM sessions WHERE id = ?", (root_id,)).fetchone()
            if row is None:
                raise self.missing("session", root_id)
            return self.alive(db, row[0])

        return await self.db.run(work, log=root_id)

    def alive(self, db: Connection, owner: str | None) -> bool:
        if owner is None:
            return False
        process = owner.partition(":")[0]
        return owner in self._held if process == self.db.process else db.alive(process)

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
        enqueue: bool = True,
    ) -> asyncio.Future[Appended]:
        """Number, stamp and commit events. With `exact`, only if the log still ends at `after`.

        `give_up` ends the lease in the same transaction, so that whoever sees these events can claim the log.
        If they leave a run that could go on and has no owner, its job is a part of that too, unless `enqueue` is False.
        """

        def work(db: Connection) -> Appended:
            now = time.time()
            entries: list[Entry] = []
            seq, owner = after or 0, lease.owner if lease else None
            # Most often the log is as its owner left it, and one statement both checks that and moves its end.
            end = (seq + len(events), None if give_up else owner, now, root_id)
            if not (lease and seq and db.execute(_EXTEND + _IF_UNCHANGED, (*end, seq, lease.epoch, owner)).rowcount):
                seq, owner = self._locked(db, root_id, lease, after, now)
                entries = [] if after in (None, seq) else _read(db, root_id, after or 0, seq)
                if exact and entries:
                    return Appended(entries, False)
                db.execute(_EXTEND, (seq + len(events), None if give_up else owner, now, root_id))
            noted = []
            for event in events:
                seq += 1
                event = stamped(event, seq, round(now, 3))
                data = blanked_event(encode_event(event), lease.secrets if lease else secrets)
                project(db, event, data)
                noted += changes.of(event)
                db.execute("INSERT INTO events VALUES (?, ?, ?)", (root_id, seq, data))
                entries.append((seq, data))
            put_blobs(db, root_id, blobs or {})
            if (give_up or owner is None) and enqueue:
                db.enqueue(root_id)
            db.publish(root_id, seq, bool(noted), partial(self.heard, root_id, seq, bool(noted), lease))
            changes.note(db, noted)
            return Appended(entries, True)

        return self.db.run(work, writes=True, log=root_id)

    def _locked(
        self, db: Connection, root_id: str, lease: Lease | None, after: int | None, now: float
    ) -> tuple[int, str | None]:
        """The log's length and owner, if this writer may append to it."""
        row = db.execute(f"SELECT seq, epoch, owner FROM sessions WHERE id = ?{db.for_update}", (root_id,)).fetchone()
        seq, epoch, owner = row or self._create(db, root_id, lease if after == 0 else None, now)
        if lease and (epoch, owner) != (lease.epoch, lease.owner):
            raise _taken(root_id) if after == 0 else _lost(root_id)
        if (after or 0) > seq:
            raise StoreError(f"Session {root_id} was replaced by an older copy of it. Open it again.")
        return seq, owner

    def _create(self, db: Connection, id: str, lease: Lease | None, now: float) -> tuple[int, int, str]:
        if lease is None:
            raise self.missing("session", id)
        db.announce()
        sql = "INSERT INTO sessions (id, root_id, epoch, owner, created_at, updated_at) VALUES (?, ?, ?, ?, ?, ?)"
        if not db.execute(f"{sql} ON CONFLICT DO NOTHING", (id, id, lease.epoch, lease.owner, now, now)).rowcount:
            raise _taken(id)
        return 0, lease.epoch, lease.owner

    def read(self, root_id: str, after: int, lease: Lease | None = None) -> asyncio.Future[list[Entry]]:
        """Up to PAGE entries. With a `lease`, only if nobody has claimed the log since."""

        def work(db: Connection) -> list[Entry]:
            later = "SELECT 1 FROM sessions WHERE id = ? AND epoch > ?"
            if lease and db.execute(later, (root_id, lease.epoch)).fetchone():
                raise _lost(root_id)
            return _read(db, root_id, after, after + PAGE)

        return self.db.run(work, log=root_id)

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

    def heard(self, root_id: str, seq: int, changed: bool, author: Lease | None = None) -> None:
        if changed:
            self._hint(CHANGES, 0, None)
        self._hint(root_id, seq, author)

    def poll(self, db: Connection) -> bool:
        """Look for other connections' appends."""
        if (watched := self._watches.copy()) and db.others_wrote():
            self._hint(CHANGES, 0, None)
            ids = list(watched)
            for some in (ids[at : at + PAGE] for at in range(0, len(ids), PAGE)):
                sql = f"SELECT id, seq FROM sessions WHERE id IN ({', '.join('?' * len(some))})"
                for root_id, seq in db.execute(sql, some).fetchall():
                    if any(watch.seq != seq for watch in watched[root_id]):
                        self._hint(root_id, seq, None)
        return bool(self._held or self._watches)


def _postgres(url: str, store: Store) -> Database:
    with needing("postgres", "A PostgreSQL store"):
        from oarlock.store.postgres.pool import Database

    return Database(url, store)


def put_blobs(db: Connection, user: str, blobs: Mapping[str, bytes]) -> None:
    if blobs:
        db.lock("blobs", shared=True)
        db.executemany("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", sorted(blobs.items()))
        db.executemany("INSERT INTO blob_uses VALUES (?, ?) ON CONFLICT DO NOTHING", [(user, name) for name in blobs])


def _taken(root_id: str) -> SessionBusyError:
    return SessionBusyError(f"Session {root_id} exists already. Resume it, or give the new one another id.")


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


def _read(db: Connection, root_id: str, after: int, last: int) -> list[Entry]:
    sql = "SELECT seq, data FROM events WHERE root_id = ? AND seq > ? AND seq <= ? ORDER BY seq"
    return db.execute(sql, (root_id, after, last)).fetchall()
