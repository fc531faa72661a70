"""A whole log: reading it with its blobs, adding one as it is, deleting it, and deriving its rows again."""

import sqlite3
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from oarlock.protocol.codec import decode_event
from oarlock.protocol.errors import ConfigError, SessionBusyError
from oarlock.store.files import drop_blobs
from oarlock.store.log import Store, decoded
from oarlock.store.memory import drop_scratchpads
from oarlock.store.projections import project


class Whole(NamedTuple):
    """`events` are the stored bytes, in order from number 1."""

    root_id: str
    events: Sequence[bytes]
    blobs: Mapping[str, bytes]


async def load(store: Store, root_id: str) -> Whole:
    def work(db: sqlite3.Connection) -> Whole:
        events = db.execute("SELECT data FROM events WHERE root_id = ? ORDER BY seq", (root_id,)).fetchall()
        if not events:
            raise store.missing("session", root_id)
        blobs = db.execute("SELECT digest, data FROM blob_uses JOIN blobs USING (digest) WHERE root_id = ?", (root_id,))
        return Whole(root_id, [data for (data,) in events], dict(blobs))

    return await store.db.run(work)


async def add(store: Store, whole: Whole, now: float) -> None:
    """All of it or nothing."""
    root_id = whole.root_id

    def work(db: sqlite3.Connection) -> None:
        db.execute("DELETE FROM spend WHERE root_id = ?", (root_id,))
        try:
            db.execute(
                "INSERT INTO sessions (id, root_id, seq, created_at, updated_at) VALUES (?, ?, ?, ?, ?)",
                (root_id, root_id, len(whole.events), now, now),
            )
            for seq, data in enumerate(whole.events, 1):
                db.execute("INSERT INTO events VALUES (?, ?, ?)", (root_id, seq, data))
                project(db, decode_event(data), data)
        except sqlite3.IntegrityError:
            raise ConfigError(f"Session {root_id}, or a part of it, is in the store already.") from None
        db.executemany("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", whole.blobs.items())
        db.executemany("INSERT INTO blob_uses VALUES (?, ?)", [(root_id, digest) for digest in whole.blobs])

    await store.db.run(work, writes=True)


async def delete(store: Store, root_id: str, *, if_idle_since: float | None = None) -> None:
    """With its children, its scratchpads, and the blobs that no other log uses."""

    def work(db: sqlite3.Connection) -> None:
        used = "SELECT 1 FROM sessions WHERE id = ? AND updated_at >= ?"
        if if_idle_since is not None and db.execute(used, (root_id, if_idle_since)).fetchone():
            raise SessionBusyError(f"Session {root_id} has been used since.")
        for (owner,) in db.execute("SELECT owner FROM sessions WHERE id = ?", (root_id,)).fetchall():
            if store.alive(owner):
                raise SessionBusyError(f"Session {root_id} is busy with a run. Cancel that first.")
        drop_scratchpads(db, root_id)
        drop_blobs(db, root_id)
        for table in ("events", "runs", "requests", "idempotency", "sessions"):
            db.execute(f"DELETE FROM {table} WHERE root_id = ?", (root_id,))

    await store.db.run(work, writes=True)


async def reindex(store: Store, root_id: str) -> None:
    def work(db: sqlite3.Connection) -> None:
        for table in ("runs", "requests", "spend"):
            db.execute(f"DELETE FROM {table} WHERE root_id = ?", (root_id,))
        db.execute("DELETE FROM sessions WHERE root_id = ? AND id != root_id", (root_id,))
        db.execute("UPDATE sessions SET run_id = NULL, title = NULL, forked_from = NULL WHERE id = ?", (root_id,))
        for entry in db.execute("SELECT seq, data FROM events WHERE root_id = ? ORDER BY seq", (root_id,)).fetchall():
            project(db, decoded(root_id, entry), entry[1])

    await store.db.run(work, writes=True)
