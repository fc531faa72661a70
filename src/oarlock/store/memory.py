"""Memory: values by namespace and key, with a full-text index. A deleted key keeps its row, for its version."""

import re
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from oarlock.protocol.errors import ConflictError
from oarlock.protocol.records import MemoryEntry
from oarlock.store.database import Connection
from oarlock.store.log import Store
from oarlock.store.words import INDEXES

#: With the id of the run at the top of a tree, the namespace of that tree's scratchpad.
SCRATCHPAD = "scratchpad:"
MAX_TERMS = 50

_ENTRIES = "SELECT m.namespace, m.key, m.value, m.version, m.updated_at FROM memory m"
_LASTING = f"m.namespace NOT LIKE '{SCRATCHPAD}%'"
#: These scripts put no spaces between words, so each character is indexed as one.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")


def _entry(row: Any) -> MemoryEntry:
    return MemoryEntry(row[0], row[1], msgspec.json.decode(row[2]), row[3], row[4])


def _spaced(text: str) -> str:
    return _UNSPACED.sub(r" \g<0> ", text.replace("\0", " "))


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key} {_words(part)}" for key, part in value.items())
    return " ".join(map(_words, value)) if isinstance(value, list) else str(value)


def index(db: Connection, id: int, key: str, value: bytes | None) -> None:
    db.execute("DELETE FROM memory_words WHERE rowid = ?", (id,))
    if value:
        INDEXES[db.dialect].add(db, id, _spaced(f"{key} {_words(msgspec.json.decode(value))}"))


async def get(store: Store, namespace: str, key: str) -> MemoryEntry | None:
    sql = f"{_ENTRIES} WHERE namespace = ? AND key = ? AND value IS NOT NULL"
    row = await store.db.run(lambda db: db.execute(sql, (namespace, key)).fetchone())
    return _entry(row) if row else None


async def put(
    store: Store, namespace: str, key: str, value: bytes | None, if_version: int | None
) -> MemoryEntry | None:
    """`value` is JSON, or None to delete. Returns what was written, or what was deleted."""

    def work(db: Connection) -> MemoryEntry | None:
        db.lock(f"memory {namespace}")
        old = db.execute(f"{_ENTRIES} WHERE namespace = ? AND key = ?", (namespace, key)).fetchone()
        current = old[3] if old and old[2] else 0
        if if_version not in (None, current):
            state = f"is at version {current}, not {if_version}" if current else "does not exist"
            raise ConflictError(f"{key!r} in {namespace} {state if if_version else 'exists already'}. Read it again.")
        if not (value or current):
            return None
        row = (namespace, key, value, old[3] + 1 if old else 1, time.time())
        (id,) = db.execute(
            "INSERT INTO memory (namespace, key, value, version, updated_at) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (namespace, key) DO UPDATE SET value = excluded.value, version = excluded.version,"
            " updated_at = excluded.updated_at RETURNING id",
            row,
        ).fetchone()
        index(db, id, key, value)
        return _entry(row if value else old)

    return await store.db.run(work, writes=True)


async def listed(store: Store, namespace: str, after: str, limit: int) -> list[MemoryEntry]:
    sql = f"{_ENTRIES} WHERE namespace = ? AND key > ? AND value IS NOT NULL ORDER BY key LIMIT ?"
    return list(map(_entry, await store.db.run(lambda db: db.execute(sql, (namespace, after, limit)).fetchall())))


async def namespaces(store: Store) -> list[str]:
    sql = f"SELECT DISTINCT namespace FROM memory m WHERE value IS NOT NULL AND {_LASTING} ORDER BY 1"
    return [name for (name,) in await store.db.run(lambda db: db.execute(sql).fetchall())]


async def search(store: Store, text: str, within: Sequence[str], limit: int) -> list[MemoryEntry]:
    """The entries with any of the words, best first."""
    terms = list(dict.fromkeys(re.findall(r"[\w\u0300-\u036f]+", text)))[:MAX_TERMS]
    where = f"m.namespace IN ({', '.join('?' * len(within))})" if within else _LASTING
    matching, rank, query = INDEXES[store.db.dialect].find(list(map(_spaced, terms)))
    sql = f"{_ENTRIES} JOIN memory_words w ON w.rowid = m.id {matching} AND {where} ORDER BY {rank} LIMIT ?"
    values = (query, *within, limit)
    return list(map(_entry, await store.db.run(lambda db: db.execute(sql, values).fetchall()))) if terms else []


def drop_scratchpads(db: Connection, root_id: str) -> None:
    own = f"namespace IN (SELECT '{SCRATCHPAD}' || id FROM runs WHERE root_id = ?)"
    db.execute(f"DELETE FROM memory_words WHERE rowid IN (SELECT id FROM memory WHERE {own})", (root_id,))
    db.execute(f"DELETE FROM memory WHERE {own}", (root_id,))
