"""The latest changes to runs and to the inbox, in the order of their commits. They hold ids, and no text."""

import sqlite3

from oarlock.protocol.events import Event
from oarlock.protocol.records import Change

KEPT = 100_000
PAGE = 500


def note(db: sqlite3.Connection, event: Event) -> bool:
    """Returns whether the event is such a change."""
    run_id, request_id = event.run_id, None
    match event.type:
        case "run_started" | "run_resumed":
            status = "queued" if event.queued else "running"
        case "queued":
            status, run_id = "queued", event.next_run_id
        case "result":
            status = event.status
        case "request_opened":
            status, request_id = "opened", event.request.id
        case "request_closed":
            status, request_id = "closed", event.request_id
        case _:
            return False
    row = event.ts, "request" if request_id else "run", status, event.session_id, run_id, request_id
    seq = db.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0
    if seq % 1000 == 0:
        db.execute("DELETE FROM changes WHERE seq <= ?", (seq - KEPT,))
    return True


def last(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(seq), 0) FROM changes").fetchone()[0])


def read(db: sqlite3.Connection, after: int) -> list[Change]:
    return [
        Change(*row) for row in db.execute("SELECT * FROM changes WHERE seq > ? ORDER BY seq LIMIT ?", (after, PAGE))
    ]


def position(db: sqlite3.Connection, reader: str, reached: int | None = None) -> int:
    """How far a reader has come. A new one starts at the end."""
    db.execute("INSERT INTO change_readers VALUES (?, ?) ON CONFLICT DO NOTHING", (reader, last(db)))
    db.execute("UPDATE change_readers SET seq = ? WHERE name = ? AND seq < ?", (reached, reader, reached))
    return int(db.execute("SELECT seq FROM change_readers WHERE name = ?", (reader,)).fetchone()[0])
