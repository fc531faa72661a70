"""Jobs on a pool of connections: a transaction each, and waited for while the database is away."""

import asyncio
import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from math import inf
from typing import Any, TypeVar

import psycopg
from psycopg_pool import ConnectionPool

from oarlock.protocol.errors import StoreError
from oarlock.store import database
from oarlock.store.database import Dialect, Job, Listener, Outcome, deliver
from oarlock.store.postgres.address import address_of
from oarlock.store.postgres.connection import Connection, Raw
from oarlock.store.postgres.presence import RETRY_SECONDS, Presence, first_line
from oarlock.store.postgres.schema import migrate

T = TypeVar("T")

CONNECTIONS = 4
#: How long a job waits for a database that has been there.
OUTAGE_SECONDS = 60.0
LEAVING_SECONDS = 1.0

#: If a connection breaks during a commit, this tells whether that went through. It waits for the old transaction.
_RECEIPT = (
    "INSERT INTO receipts AS r VALUES ('{}', {}, {}) ON CONFLICT (process, thread) DO UPDATE SET job = {} RETURNING job"
)


class Database:
    dialect: Dialect = "postgres"

    def __init__(self, url: str, listener: Listener) -> None:
        self.address, self._listener = address_of(url), listener
        self.place, self.name = self.address.place, f"The store {self.address.place}"
        self._numbers = count(1)
        self._reset()

    def _reset(self) -> None:
        self.presence = Presence(self.address, self._listener)
        self._lock, self._opening = threading.Lock(), threading.Lock()
        self._pool: ConnectionPool[Raw] | None = None
        self._raws: weakref.WeakSet[Raw] = weakref.WeakSet()
        self._threads = ThreadPoolExecutor(CONNECTIONS, "oarlock-store")
        #: By log: the job that is running, and those behind it.
        self._lines: dict[object, deque[tuple[Job, float]]] = {}
        self._patient_until = inf

    @property
    def process(self) -> str:
        return self.presence.id

    def run(
        self, work: Callable[[database.Connection], T], *, writes: bool = False, log: str = ""
    ) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._submit(Job(work, writes, future), log or future)
        return future

    def run_unattended(self, work: Callable[[database.Connection], Any], log: str) -> None:
        self._submit(Job(work, True, None), log)

    def _submit(self, job: Job, key: object) -> None:
        with self._lock:
            line = self._lines.setdefault(key, deque())
            line.append((job, time.monotonic() + OUTAGE_SECONDS))
            if len(line) == 1:
                _open.add(self)
                self._threads.submit(self._serve, key, line)

    def hurry(self) -> None:
        self._patient_until = min(self._patient_until, time.monotonic() + LEAVING_SECONDS)

    def close(self) -> None:
        self.hurry()
        with self._lock:
            threads, self._threads = self._threads, ThreadPoolExecutor(CONNECTIONS, "oarlock-store")
        threads.shutdown()
        with self._opening:
            if self._pool:
                self.presence.stop()
                self._pool.close()
            self._pool, self._patient_until = None, inf

    def _serve(self, key: object, line: deque[tuple[Job, float]]) -> None:
        while True:
            job, deadline = line[0]
            deliver([job], [outcome := self._outcome(job, deadline)])
            if job.future is None and outcome[1] and self._pool and time.monotonic() > deadline:
                # A lease that was not released would look live for as long as this process does. Here it would
                # keep others from their own time-out, so it waits aside until the database answers again.
                self.presence.owed.append(job.work)
            with self._lock:
                line.popleft()
                if not line:
                    del self._lines[key]
                    return

    def _outcome(self, job: Job, deadline: float) -> Outcome:
        try:
            return self._patiently(self._pool or self._connect(), job, deadline), None
        except psycopg.Error as error:
            advice = "Check that it is running, and the URL in OARLOCK_STORE or `store`."
            advice = advice if isinstance(error, psycopg.OperationalError) and not error.sqlstate else ""
            return None, StoreError(f"{self.name} cannot be used: {first_line(error)}. {advice}".strip())
        except Exception as error:
            return None, error

    def _connect(self) -> ConnectionPool[Raw]:
        with self._opening:
            if self._pool is None:
                # Not through the pool, which would keep the cause to itself and try on.
                db = self.presence.connect()
                try:
                    migrate(db, self.address.schema, self.name)
                    self.presence.start(db)
                except BaseException:
                    db.raw.close()
                    raise
                self._pool = ConnectionPool(
                    self.address.conninfo,
                    kwargs={"autocommit": True},
                    configure=self._raws.add,
                    min_size=1,
                    max_size=CONNECTIONS,
                    timeout=1,
                    reconnect_timeout=1,
                    num_workers=1,
                    open=True,
                )
            return self._pool

    def _patiently(self, pool: ConnectionPool[Raw], job: Job, deadline: float) -> Any:
        receipt = self.process, threading.get_native_id(), (number := next(self._numbers))
        #: What the job gave, while it is not known whether its commit went through.
        unsure: tuple[Any, Connection] | None = None
        while True:
            raw = None
            try:
                with pool.connection(None if time.monotonic() < self._patient_until else RETRY_SECONDS) as raw:
                    db = Connection(raw, self.presence)
                    if not job.writes:
                        return job.work(db)
                    ask = _RECEIPT.format(*receipt[:2], 0, "r.job").encode()
                    if not (unsure and raw.execute(ask).fetchone() == (number,)):
                        unsure = None
                        raw.execute(f"BEGIN; {_RECEIPT.format(*receipt, number)}".encode(), prepare=False)
                        unsure = job.work(db), db
                        raw.commit()
                for then in unsure[1].after_commit:
                    then()
                return unsure[0]
            except psycopg.Error as error:
                passing = raw is None or raw.closed or isinstance(error, psycopg.errors.DeadlockDetected)
                # Leaving is not held up by an outage: what was not confirmed was never shown to anyone.
                if not passing or time.monotonic() > self._patient_until or not threading.main_thread().is_alive():
                    raise
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"{self.name} has not answered for {OUTAGE_SECONDS:g} s. Its runs go on once it is back."
                    ) from None
                if raw is None:
                    time.sleep(RETRY_SECONDS)


_open: weakref.WeakSet[Database] = weakref.WeakSet()
_inherited: list[object] = []


@atexit.register
def _close_all() -> None:
    for opened in list(_open):
        opened.close()


def _after_fork() -> None:
    """A child must not speak on its parent's connections, nor keep a dead parent looking alive."""
    for opened in _open:
        with open(os.devnull, "r+b", buffering=0) as nothing:
            for raw in filter(None, (*opened._raws, opened.presence.raw)):
                if not raw.closed:
                    os.dup2(nothing.fileno(), raw.fileno(), inheritable=False)
        _inherited.append(vars(opened).copy())
        opened._reset()


os.register_at_fork(after_in_child=_after_fork)
