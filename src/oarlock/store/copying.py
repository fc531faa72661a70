"""Copying a whole store into an empty one, of either kind."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from oarlock.protocol.errors import ConfigError, ConflictError, StoreError
from oarlock.store import memory
from oarlock.store.database import Connection, storable
from oarlock.store.log import Store

#: Each table's key, and how many rows are read at a time. `memory_words` is made again.
TABLES = {
    "sessions": ("id", 1000),
    "events": ("root_id, seq", 200),
    "runs": ("id", 1000),
    "requests": ("id", 200),
    "blobs": ("digest", 4),
    "blob_uses": ("root_id, digest", 1000),
    "spend": ("root_id, day, callers, model", 1000),
    "spend_totals": ("day, callers, model, lane", 1000),
    "agents": ("name, version", 200),
    "memory": ("namespace, key", 100),
    "secrets": ("name", 200),
    "files": ("id", 1000),
    "changes": ("seq", 1000),
    "change_readers": ("name", 1000),
    "idempotency": ("key", 1000),
    "schedules": ("name", 200),
}
Ask = Callable[[str, tuple[Any, ...]], list[Any]]
#: Is told a table, how many of its rows are done, and how many there are. It is called on another thread.
Progress = Callable[[str, int, int], object]


async def copy(source: Store, target: Store, progress: Progress) -> dict[str, int]:
    """All or nothing. Both are read again and compared before the copy is committed. Returns the rows by table."""
    loop, given_up = asyncio.get_running_loop(), False

    def check(db: Connection) -> None:
        if db.others():
            raise ConflictError(f"{source.db.name} is in use. Stop all that uses it, and try again.")
        if not _used(db):
            raise ConfigError(f"{source.db.name} is empty. Check its URL.")

    async def read(sql: str, values: tuple[Any, ...]) -> list[Any]:
        return await source.db.run(lambda db: db.execute(sql, values).fetchall())

    def theirs(sql: str, values: tuple[Any, ...]) -> list[Any]:
        if given_up:
            raise StoreError("The copy was stopped.")
        return asyncio.run_coroutine_threadsafe(read(sql, values), loop).result()

    def work(db: Connection) -> dict[str, int]:
        def ours(sql: str, values: tuple[Any, ...]) -> list[Any]:
            return db.execute(sql, values).fetchall()

        db.lock("copy")
        if db.dialect == "postgres":
            db.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        if used := _used(db):
            raise ConflictError(f"{target.db.name} is not empty: it has {used[0]}. Nothing was copied.")
        counts = {table: _copy_table(theirs, db, table, progress) for table in TABLES}
        for table in TABLES:
            if _digest(theirs, db, table) != _digest(ours, db, table):
                raise StoreError(
                    f"The copy of {table} differs from the original, so nothing was kept. "
                    f"Stop all that uses {source.db.place}, and try again."
                )
        return counts

    await source.db.run(check)
    try:
        return await target.db.run(work, writes=True)
    finally:
        given_up = True


def _used(db: Connection) -> list[str]:
    return [table for table in TABLES if db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone()]


def _columns(db: Connection, table: str) -> list[str]:
    """With the key first. The ids in `memory` are each database's own."""
    key = TABLES[table][0].split(", ")
    cursor: Any = db.execute(f"SELECT * FROM {table} LIMIT 0")
    names = [column[0] for column in cursor.description]
    return [*key, *(name for name in names if name not in key and (table, name) != ("memory", "id"))]


def _pages(ask: Ask, db: Connection, table: str) -> Iterator[list[Any]]:
    (key, size), select = TABLES[table], f"SELECT {', '.join(_columns(db, table))} FROM {table}"
    last: tuple[Any, ...] = ()
    while True:
        where = f"WHERE ({key}) > ({', '.join('?' * len(last))})" if last else ""
        if not (rows := ask(f"{select} {where} ORDER BY {key} LIMIT {size}", last)):
            return
        yield rows
        last = rows[-1][: key.count(",") + 1]


def _copy_table(theirs: Ask, db: Connection, table: str, progress: Progress) -> int:
    columns, total, done = _columns(db, table), theirs(f"SELECT count(*) FROM {table}", ())[0][0], 0
    insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    for rows in _pages(theirs, db, table):
        if table == "memory":
            for row in rows:
                memory.index(db, db.execute(f"{insert} RETURNING id", row).fetchone()[0], row[1], row[2])
        else:
            db.executemany(insert, rows)
        progress(table, done := done + len(rows), total)
    return done


def _digest(ask: Ask, db: Connection, table: str) -> bytes:
    digest = hashlib.sha256()
    for rows in _pages(ask, db, table):
        digest.update(msgspec.msgpack.encode([storable(row) for row in rows]))
    return digest.digest()
