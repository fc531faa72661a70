"""Idempotency keys, each with the ids that its run has or will have. They go with their session."""

from typing import NamedTuple

from oarlock.store.database import Connection
from oarlock.store.log import Store


class Claim(NamedTuple):
    request: str
    root_id: str
    run_id: str


async def claim(store: Store, key: str, wanted: Claim) -> Claim:
    """The first claim stands, unless it was for another request and no run came of it."""

    def work(db: Connection) -> Claim:
        db.lock(f"key {key}")
        unused = "key = ? AND request != ? AND NOT EXISTS (SELECT 1 FROM runs WHERE id = idempotency.run_id)"
        db.execute(f"DELETE FROM idempotency WHERE {unused}", (key, wanted.request))
        db.execute("INSERT INTO idempotency VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", (key, *wanted))
        return Claim(*db.execute("SELECT request, root_id, run_id FROM idempotency WHERE key = ?", (key,)).fetchone())

    return await store.db.run(work, writes=True)
