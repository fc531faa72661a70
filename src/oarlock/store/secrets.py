"""Secrets, as ciphertext with the id of the key that made it."""

import time
from typing import NamedTuple

from oarlock.store.database import Connection
from oarlock.store.log import Store


class Sealed(NamedTuple):
    name: str
    key_id: str
    data: bytes
    updated_at: float


async def listed(store: Store) -> list[Sealed]:
    sql = "SELECT name, key_id, data, updated_at FROM secrets ORDER BY name"
    return [Sealed(*row) for row in await store.db.run(lambda db: db.execute(sql).fetchall())]


async def put(store: Store, name: str, key_id: str, data: bytes) -> float | None:
    """Returns the time; or None, with nothing written, if there are secrets under another key."""

    def work(db: Connection) -> float | None:
        db.lock("secrets")
        if db.execute("SELECT 1 FROM secrets WHERE key_id != ?", (key_id,)).fetchone():
            return None
        db.execute("DELETE FROM secrets WHERE name = ?", (name,))
        db.execute("INSERT INTO secrets VALUES (?, ?, ?, ?)", (name, key_id, data, now := time.time()))
        return now

    return await store.db.run(work, writes=True)


async def delete(store: Store, name: str) -> None:
    await store.db.run(lambda db: db.execute("DELETE FROM secrets WHERE name = ?", (name,)), writes=True)
