"""One SQLite connection on a thread of its own, committing whatever is queued as one transaction."""

import asyncio
import atexit
import os
import queue
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from oarlock.protocol.errors import StoreError
from oarlock.store import database
from oarlock.store.database import Dialect, Job, Listener, Outcome, deliver
from oarlock.store.migrations import MIGRATIONS, migrate, version_of
from oarlock.store.presence import Presence

T = TypeVar("T")

LOCK_WAIT = 30.0
POLL_INTERVAL = 0.1
IDLE_AFTER = 5.0
MAX_BATCH = 500
WAL_PAGES = 64

_ADVICE = {
    "SQLITE_BUSY": f"Another program has kept it locked for {LOCK_WAIT:.0f} s.",
    "SQLITE_FULL": "Free some disk space.",
    "SQLITE_CORRUPT": "Restore it from a backup, or recover it with sqlite3's .recover.",
}


class Connection(sqlite3.Connection):
    """Its job has the database to itself, and there is no queue: a runtime with timers finds what can go on."""

    dialect: Dialect = "sqlite"
    for_update = ""
    presence: Presence
    _data_version = 0

    def lock(self, name: str, *, shared: bool = False) -> None:
        pass

    def announce(self) -> None:
        self.presence.announce()

    def alive(self, process: str) -> bool:
        return self.presence.alive(process)

    def others(self) -> list[str]:
        owners = self.execute("SELECT owner FROM sessions WHERE owner IS NOT NULL")
        return [process for (owner,) in owners if self.alive(process := owner.partition(":")[0])]

    def others_wrote(self) -> bool:
        before, self._data_version = self._data_version, self.execute("PRAGMA data_version").fetchone()[0]
        return bool(before != self._data_version)

    def publish(self, root_id: str, seq: int, changed: bool, here: Callable[[], None]) -> None:
        here()  # A watcher reads through this same queue, so it cannot get ahead of the commit.

    def enqueue(self, root_id: str) -> None:
        pass

    def dequeue(self, root_id: str) -> None:
        pass


class Database:
    """The thread starts on first use, and ends when it has been idle for a while."""

    dialect: Dialect = "sqlite"

    def __init__(self, path: Path | None, listener: Listener) -> None:
        self.place = str(path or "in memory")
        self.name = f"The store {self.place}"
        self._path = path
        self._listener = listener
        self._db: Connection | None = None
        self._reset()

    @property
    def process(self) -> str:
        return self.presence.id

    def _reset(self) -> None:
        self.presence = Presence(self._path and Path(f"{self._path}-owners"))
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def run(
        self, work: Callable[[database.Connection], T], *, writes: bool = False, log: str = ""
    ) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._submit(Job(work, writes, future))
        return future

    def run_unattended(self, work: Callable[[database.Connection], Any], log: str) -> None:
        self._submit(Job(work, True, None))

    def _submit(self, job: Job) -> None:
        with self._lock:
            self._jobs.put(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="oarlock-store", daemon=True)
                self._thread.start()
                _awake.add(self)

    def hurry(self) -> None:
        pass

    def sleep(self) -> None:
        """Finish what is queued and close the file. This blocks."""
        with self._lock:
            if thread := self._thread:
                self._jobs.put(None)
        if thread:
            thread.join(LOCK_WAIT)

    def close(self) -> None:
        self.sleep()
        if self._db and self._path is None:
            self._db.close()
            self._db = None

    def _serve(self) -> None:
        last_used = last_tick = time.monotonic()
        leaving = False
        while True:
            jobs = self._take()
            now = time.monotonic()
            if jobs:
                last_used, leaving = now, leaving or None in jobs
                self._run_batch([job for job in jobs if job])
            if self._db and now - last_tick >= POLL_INTERVAL:
                last_tick = now
                with suppress(sqlite3.Error):
                    last_used = now if self._listener.poll(self._db) else last_used
            if leaving or now - last_used > IDLE_AFTER:
                with self._lock:
                    if self._jobs.empty():
                        self._let_go()
                        return

    def _take(self) -> list[Job | None]:
        jobs = []
        with suppress(queue.Empty):
            jobs.append(self._jobs.get(timeout=POLL_INTERVAL))
            while len(jobs) < MAX_BATCH and not self._jobs.empty():
                jobs.append(self._jobs.get())
        return jobs

    def _let_go(self) -> None:
        self._thread = None
        if self._db and self._path:
            self._db.close()
            self._db = None
        with suppress(OSError):
            self.presence.withdraw()

    def _run_batch(self, jobs: list[Job]) -> None:
        outcomes: list[Outcome]
        try:
            outcomes = [(value, None) for value in self._transact(jobs)]
        except (sqlite3.OperationalError, OSError) as error:
            outcomes = [(None, self._explain(error)) for _ in jobs]
        except Exception as error:
            if len(jobs) > 1:
                # One job's refusal must not fail its neighbours.
                for job in jobs:
                    self._run_batch([job])
                return
            outcomes = [(None, self._explain(error) if isinstance(error, sqlite3.Error) else error)]
        deliver(jobs, outcomes)

    def _transact(self, jobs: list[Job]) -> list[Any]:
        if not jobs:
            return []
        db = self._db = self._db or self._connect()
        with db:
            db.execute("BEGIN IMMEDIATE" if any(job.writes for job in jobs) else "BEGIN")
            return [job.work(db) for job in jobs]

    def _connect(self) -> Connection:
        if self._path:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _creating, suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        path = self._path or ":memory:"
        db = sqlite3.connect(path, timeout=LOCK_WAIT, isolation_level=None, check_same_thread=False, factory=Connection)
        db.presence = self.presence
        try:
            version = version_of(db, self.name)
            db.create_function("folded", 1, str.lower, deterministic=True)  # SQLite's `lower` knows only A to Z.
            _use_wal(db)
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA fullfsync = ON")
            db.execute("PRAGMA secure_delete = ON")
            # A short log file is soon written over, and that syncs in half the time that a growing one takes.
            db.execute(f"PRAGMA wal_autocheckpoint = {WAL_PAGES}")
            if version < len(MIGRATIONS):
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    migrate(db, self.name)
        except BaseException:
            db.close()
            raise
        return db

    def _explain(self, error: Exception) -> StoreError:
        advice = _ADVICE.get(
            getattr(error, "sqlite_errorname", ""), "Check that place, or name another in OARLOCK_STORE or `store`."
        )
        return StoreError(f"{self.name} cannot be used: {getattr(error, 'strerror', None) or error}. {advice}")


def _use_wal(db: sqlite3.Connection) -> None:
    # SQLite does not wait for the lock that this switch needs, and processes may start together.
    deadline = time.monotonic() + LOCK_WAIT
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


# Closing any descriptor of a file drops the whole process's POSIX locks on it.
_creating = threading.Lock()
_awake: weakref.WeakSet[Database] = weakref.WeakSet()
_inherited: list[sqlite3.Connection | None] = []


@atexit.register
def _close_all() -> None:
    for opened in list(_awake):
        opened.close()


def _after_fork() -> None:
    for opened in _awake:
        opened.presence.disown()
        opened._reset()
        # SQLite forbids both using and closing a connection that came through a fork.
        _inherited.append(opened._db)
        opened._db = None


os.register_at_fork(after_in_child=_after_fork)
