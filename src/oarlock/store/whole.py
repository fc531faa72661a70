"""A whole log: reading it with its blobs, adding one as it is, deleting it, and deriving its rows again."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from oarlock.protocol.codec import decode_event
from oarlock.protocol.errors import ConfigError, SessionBusyError
from oarlock.store import spend
from oarlock.store.database import Connection
from oarlock.store.files import drop_blobs
from oarlock.store.log import Store, decoded, put_blobs
from oarlock.store.memory import drop_scratchpads
from oarlock.store.projections import project


class Whole(NamedTuple):
    """`events` are the stored bytes, in order from number 1."""

    root_id: str
    events: Sequence[bytes]
    blobs: Mapping[str, bytes]


async def load(store: Store, root_id: str) -> Whole:
    def work(db: Connection) -> Whole:
        events = db.execute("SELECT data FROM events WHERE root_id = ? ORDER BY seq", (root_id,)).fetchall()
        if not events:
            raise store.missing("session", root_id)
        blobs = db.execute("SELECT digest, data FROM blob_uses JOIN blobs USING (digest) WHERE root_id = ?", (root_id,))
        return Whole(root_id, [data for (data,) in events], dict(blobs.fetchall()))

    return await store.db.run(work)


async def add(store: Store, whole: Whole, now: float) -> None:
    """All of it or nothing."""
    root_id = whole.root_id

    def work(db: Connection) -> None:
        try:
            db.execute(
                "INSERT INTO sessions (id, root_id, seq, created_at, updated_at) VALUES (?, ?, ?, ?, ?)",
                (root_id, root_id, len(whole.events), now, now),
            )
            for seq, data in enumerate(whole.events, 1):
                db.execute("INSERT INTO events VALUES (?, ?, ?)", (root_id, seq, data))
                project(db, decode_event(data), data)
        except db.IntegrityError:
            raise ConfigError(f"Session {root_id}, or a part of it, is in the store already.") from None
        spend.restore(db, root_id, whole.events[0])
        put_blobs(db, root_id, whole.blobs)

    await store.db.run(work, writes=True)


def _locked(db: Connection, root_id: str) -> list[tuple[str | None, float]]:
    return db.execute(f"SELECT owner, updated_at FROM sessions WHERE id = ?{db.for_update}", (root_id,)).fetchall()


async def delete(store: Store, root_id: str, *, if_idle_since: float | None = None) -> None:
    """With its children, its scratchpads, and the blobs that no other log uses."""

    def work(db: Connection) -> None:
        for owner, updated_at in _locked(db, root_id):
            if if_idle_since is not None and updated_at >= if_idle_since:
                raise SessionBusyError(f"Session {root_id} has been used since.")
            if store.alive(db, owner):
                raise SessionBusyError(f"Session {root_id} is busy with a run. Cancel that first.")
        db.dequeue(root_id)
        for (first,) in db.execute("SELECT data FROM events WHERE root_id = ? AND seq = 1", (root_id,)).fetchall():
            spend.retire(db, root_id, first)
        drop_scratchpads(db, root_id)
        drop_blobs(db, root_id)
        for table in ("events", "runs", "requests", "idempotency", "sessions"):
            db.execute(f"DELETE FROM {table} WHERE root_id = ?", (root_id,))

    await store.db.run(work, writes=True)


async def total_again(store: Store) -> None:
    await store.db.run(spend.total_again, writes=True)


async def reindex(store: Store, root_id: str) -> None:
    def work(db: Connection) -> None:
        if not _locked(db, root_id):
            return
        spend.forget(db, root_id)
        for table in ("runs", "requests"):
            db.execute(f"DELETE FROM {table} WHERE root_id = ?", (root_id,))
        db.execute("DELETE FROM sessions WHERE root_id = ? AND id != root_id", (root_id,))
        db.execute("UPDATE sessions SET run_id = NULL, title = NULL, forked_from = NULL WHERE id = ?", (root_id,))
        for entry in db.execute("SELECT seq, data FROM events WHERE root_id = ? ORDER BY seq", (root_id,)).fetchall():
            project(db, decoded(root_id, entry), entry[1])

    await store.db.run(work, writes=True)
