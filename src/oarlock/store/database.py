"""What the store asks of a database. Its SQL is written once, with `?` for values; `dialect` picks where it differs."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

T = TypeVar("T")
Dialect = Literal["sqlite", "postgres"]


def storable(values: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text cannot hold a NUL. The log itself is bytes, and keeps them."""
    return [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in values]


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """On SQLite a job that writes has the database to itself. On PostgreSQL it has only what it locks.

    Locks are taken in one order: a session's row, its lane of the spend, `blobs`, `changes`.
    """

    dialect: Dialect
    #: Ends a SELECT whose rows the job will change.
    for_update: str

    @property
    def IntegrityError(self) -> type[Exception]: ...
    def execute(self, sql: str, values: Sequence[Any] = (), /) -> Rows: ...
    def executemany(self, sql: str, values: Iterable[Sequence[Any]], /) -> object: ...

    def lock(self, name: str, *, shared: bool = False) -> None:
        """Until the job ends."""

    def announce(self) -> None:
        """Before this process is named as an owner."""

    def alive(self, process: str) -> bool:
        """Of another process."""

    def others(self) -> list[str]:
        """The other processes that are known to use the store."""

    def others_wrote(self) -> bool:
        """Whether any may have, since this was last asked."""

    def publish(self, root_id: str, seq: int, changed: bool, here: Callable[[], None]) -> None:
        """Tell the other processes that a log has grown, and call `here` once a reader would see that."""

    def enqueue(self, root_id: str) -> None:
        """Have a worker advance a session, if its run could go on."""

    def dequeue(self, root_id: str) -> None:
        """It has an owner now."""


class Listener(Protocol):
    def poll(self, db: Connection) -> bool:
        """Called every so often. Returns whether the store is still in use."""

    def heard(self, root_id: str, seq: int, changed: bool) -> None: ...


class Database(Protocol):
    """It belongs to no event loop, and connects on first use. `name` and `place` hold no password."""

    dialect: Dialect
    name: str
    place: str

    @property
    def process(self) -> str: ...

    def run(self, work: Callable[[Connection], T], *, writes: bool = False, log: str = "") -> asyncio.Future[T]:
        """Jobs on the same `log` run in order. One that writes may be run again, and takes effect once."""

    def run_unattended(self, work: Callable[[Connection], Any], log: str) -> None: ...

    def hurry(self) -> None:
        """The process is leaving, so from now on an outage is not waited out."""

    def close(self) -> None:
        """Finish what is queued. This blocks."""


class Job(NamedTuple):
    work: Callable[[Connection], Any]
    writes: bool
    future: asyncio.Future[Any] | None


Outcome = tuple[Any, Exception | None]


def deliver(jobs: Sequence[Job], outcomes: Sequence[Outcome]) -> None:
    """From any thread, with one wake-up for each event loop."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Any]] = {}
    for job, outcome in zip(jobs, outcomes, strict=False):
        if job.future is not None:
            by_loop.setdefault(job.future.get_loop(), []).append((job.future, *outcome))
    for loop, done in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_settle, done)


def _settle(done: list[tuple[asyncio.Future[Any], Any, Exception | None]]) -> None:
    for future, value, error in done:
        if future.cancelled():
            continue
        if error:
            future.set_exception(error)
        else:
            future.set_result(value)
