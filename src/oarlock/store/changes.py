"""The latest changes to runs and to the inbox, in the order of their commits. They hold ids, and no text."""

from oarlock.protocol.events import Event
from oarlock.protocol.records import Change
from oarlock.store.database import Connection

KEPT = 100_000
PAGE = 500
Row = tuple[float, str, str, str, str, str | None]


def of(event: Event) -> list[Row]:
    """One, if the event is such a change."""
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
            return []
    return [(event.ts, "request" if request_id else "run", status, event.session_id, run_id, request_id)]


def note(db: Connection, rows: list[Row]) -> None:
    """The last thing in a transaction, as all others that have a change wait for its commit."""
    if rows:
        db.lock("changes")
    for row in rows:
        sql = "INSERT INTO changes SELECT coalesce(max(seq), 0) + 1, ?, ?, ?, ?, ?, ? FROM changes RETURNING seq"
        if (seq := db.execute(sql, row).fetchone()[0]) % 1000 == 0:
            db.execute("DELETE FROM changes WHERE seq <= ?", (seq - KEPT,))


def last(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(seq), 0) FROM changes").fetchone()[0])


def read(db: Connection, after: int) -> list[Change]:
    return [
        Change(*row) for row in db.execute("SELECT * FROM changes WHERE seq > ? ORDER BY seq LIMIT ?", (after, PAGE))
    ]


def position(db: Connection, reader: str, reached: int | None = None) -> int:
    """How far a reader has come. A new one starts at the end."""
    db.execute("INSERT INTO change_readers VALUES (?, ?) ON CONFLICT DO NOTHING", (reader, last(db)))
    db.execute("UPDATE change_readers SET seq = ? WHERE name = ? AND seq < ?", (reached, reader, reached))
    return int(db.execute("SELECT seq FROM change_readers WHERE name = ?", (reader,)).fetchone()[0])
