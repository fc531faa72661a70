"""One job's view of a pooled connection."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import psycopg

from oarlock.store.database import Dialect, Rows, storable

if TYPE_CHECKING:
    from oarlock.store.postgres.presence import Presence

Raw = psycopg.Connection[Any]
_RUNNABLE = (
    "SELECT s.host FROM sessions s JOIN runs r ON r.id = s.run_id WHERE s.id = ? AND r.runnable = 1 AND s.owner IS NULL"
    " AND NOT EXISTS (SELECT 1 FROM procrastinate_jobs WHERE queueing_lock = ? AND status = 'todo')"
)


@lru_cache(1000)
def _translated(sql: str) -> bytes:
    return sql.replace("%", "%%").replace("?", "%s").encode()


class Connection:
    dialect: Dialect = "postgres"
    for_update = " FOR UPDATE"
    IntegrityError = psycopg.IntegrityError

    def __init__(self, raw: Raw, presence: "Presence") -> None:
        self.raw, self._presence = raw, presence
        self.after_commit: list[Callable[[], None]] = []
        self._alive: dict[str, bool] = {}

    def execute(self, sql: str, values: Sequence[Any] = (), /) -> Rows:
        return self.raw.execute(_translated(sql), storable(values), binary=True)

    def executemany(self, sql: str, values: Iterable[Sequence[Any]], /) -> None:
        self.raw.cursor().executemany(_translated(sql), map(storable, values))

    def lock(self, name: str, *, shared: bool = False) -> None:
        digest = hashlib.sha256(f"oarlock {self._presence.address.schema} {name}".encode()).digest()
        self.execute(f"SELECT pg_advisory_xact_lock{'_shared' * shared}(?)", (int.from_bytes(digest[:8], signed=True),))

    def announce(self) -> None:
        """It has done so when it connected."""

    def alive(self, process: str) -> bool:
        if process not in self._alive:
            self._alive[process] = self._presence.alive(self, process)
        return self._alive[process]

    def others(self) -> list[str]:
        found = self.execute("SELECT id FROM processes WHERE id != ?", (self._presence.id,)).fetchall()
        return [process for (process,) in found if self.alive(process)]

    def others_wrote(self) -> bool:
        return True

    def publish(self, root_id: str, seq: int, changed: bool, here: Callable[[], None]) -> None:
        presence = self._presence
        self.execute("SELECT pg_notify(?, ?)", (presence.channel, f"{presence.id} {seq} {changed:d} {root_id}"))
        self.after_commit.append(here)

    def enqueue(self, root_id: str) -> None:
        """The caller has the session's row, so nobody else adds its job meanwhile."""
        if row := self.execute(_RUNNABLE, (root_id, root_id)).fetchone():
            from oarlock.store.postgres.jobs import defer

            defer(self.raw, root_id, row[0])

    def dequeue(self, root_id: str) -> None:
        self.execute("DELETE FROM procrastinate_jobs WHERE queueing_lock = ? AND status = 'todo'", (root_id,))
