"""A process's own connection: it shows that the process lives, and hears of the others' appends.

It has a thread to itself, so a tool that blocks the event loop does not look like death.
"""

import hashlib
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import psycopg

from oarlock.store.database import Listener
from oarlock.store.postgres.address import Address
from oarlock.store.postgres.connection import Connection, Raw

BEAT_SECONDS = 2.0
#: A process that is silent for so long is taken for dead. One whose connection has closed is so at once.
SILENT_SECONDS = 15
RETRY_SECONDS = 0.25
logger = logging.getLogger("oarlock.store")

_BEAT = (
    "INSERT INTO processes VALUES (?, ?, pg_backend_pid(), clock_timestamp()) ON CONFLICT (id)"
    " DO UPDATE SET works_on = excluded.works_on, backend = excluded.backend, seen_at = excluded.seen_at"
)
#: After the database has restarted, everyone gets the full time to come back.
LIVING = (
    f"greatest(seen_at, pg_postmaster_start_time()) > clock_timestamp() - interval '{SILENT_SECONDS} s'"
    " AND (seen_at < pg_postmaster_start_time() OR EXISTS (SELECT 1 FROM pg_stat_get_activity(backend)))"
)
_FORGET = (
    "WITH gone AS (DELETE FROM processes WHERE id = ? OR seen_at < now() - interval '1 day' RETURNING id)"
    " DELETE FROM receipts WHERE process IN (SELECT id FROM gone)"
)


class Presence:
    def __init__(self, address: Address, listener: Listener) -> None:
        self.address, self._listener = address, listener
        self.id = os.urandom(8).hex()
        self.channel = f"oarlock_{hashlib.sha256(address.schema.encode()).hexdigest()[:16]}"
        self._works_on: str | None = None
        self._due = 0.0
        #: Writes that must be made once the database is back. Each is harmless if it is made twice.
        self.owed: deque[Callable[[Connection], object]] = deque()
        self.raw: Raw | None = None
        self._thread: threading.Thread | None = None
        self._leaving = threading.Event()
        #: What cut this one off has probably cut off the others too, so it judges nobody until then.
        self._doubts_until = 0.0

    def connect(self) -> Connection:
        self.raw = psycopg.connect(self.address.conninfo, autocommit=True)
        return Connection(self.raw, self)

    def start(self, db: Connection) -> None:
        self._announce(db)
        self._leaving.clear()
        self._thread = threading.Thread(target=self._stay, args=[db], name="oarlock-presence", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._leaving.set()
        if self._thread:
            self._thread.join(BEAT_SECONDS)

    def alive(self, db: Connection, process: str) -> bool:
        sql = f"SELECT 1 FROM processes WHERE id = ? AND {LIVING}"
        return time.monotonic() < self._doubts_until or bool(db.execute(sql, (process,)).fetchone())

    def work_on(self, host: str | None) -> None:
        """Say that it takes that host's runs from the queue, and those that have none; or with None, no more."""
        self._works_on, self._due = host, 0.0

    def _beat(self, db: Connection) -> None:
        db.execute(_BEAT, (self.id, self._works_on))

    def _announce(self, db: Connection) -> None:
        # A beat that is lost in a crash costs nothing.
        db.raw.execute(f"SET synchronous_commit = off; LISTEN {self.channel}".encode())
        self._beat(db)

    def _stay(self, db: Connection) -> None:
        while True:
            try:
                self._listen(db)
                db.execute(_FORGET, (self.id,))
                return
            except psycopg.Error as error:
                self._doubts_until = float("inf")
                logger.warning("Lost %s, and waiting for it: %s", self.address.place, first_line(error))
            finally:
                db.raw.close()
            if (again := self._reconnect()) is None:
                return
            db, self._doubts_until = again, time.monotonic() + SILENT_SECONDS
            logger.info("%s is back.", self.address.place)

    def _reconnect(self) -> Connection | None:
        while not self._leaving.is_set():
            with suppress(psycopg.Error):
                db = self.connect()
                try:
                    self._announce(db)
                    return db
                except psycopg.Error:
                    db.raw.close()
            self._leaving.wait(RETRY_SECONDS)
        return None

    def _listen(self, db: Connection) -> None:
        self._due = 0.0
        while not self._leaving.is_set():
            if time.monotonic() >= self._due:
                self._due = time.monotonic() + BEAT_SECONDS
                self._beat(db)
                # A notification is only a hint, and those of an outage are lost.
                self._listener.poll(db)
            while self.owed:
                with db.raw.transaction():
                    self.owed[0](db)
                self.owed.popleft()
            for note in db.raw.notifies(timeout=0.05):
                with suppress(ValueError):  # Anyone can notify.
                    process, seq, changed, root_id = note.payload.split(" ")
                    if process != self.id:
                        self._listener.heard(root_id, int(seq), changed == "1")


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
