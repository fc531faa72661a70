"""The tables derived from the log. They change in the append's transaction, and refuse what cannot follow."""

import sqlite3

from oarlock.protocol.codec import decode_event, encode
from oarlock.protocol.content import nanodollars
from oarlock.protocol.errors import NotFoundError, RequestClosedError, SessionBusyError
from oarlock.protocol.events import Event

_PROJECTED = {
    "run_started",
    "run_resumed",
    "configured",
    "request_opened",
    "request_closed",
    "cancel_requested",
    "result",
}


def project(db: sqlite3.Connection, kind: str, data: bytes) -> None:
    # From the stored bytes, so that the tables hold nothing that the log does not.
    if kind in _PROJECTED:
        _apply(db, decode_event(data))


def _apply(db: sqlite3.Connection, event: Event) -> None:
    session, run = event.session_id, event.run_id
    match event.type:
        case "run_started":
            if not db.execute(
                "UPDATE sessions SET run_id = ? WHERE id = ? AND run_id IS NULL", (run, session)
            ).rowcount:
                raise SessionBusyError(f"Session {session} already has a run.")
            db.execute(
                "INSERT INTO runs (id, session_id, status, started_at) VALUES (?, ?, 'running', ?)",
                (run, session, event.ts),
            )
        case "run_resumed":
            db.execute("UPDATE runs SET status = 'running' WHERE id = ?", (run,))
        case "configured":
            db.execute("UPDATE sessions SET cwd = ? WHERE id = ?", (event.setup.cwd, session))
        case "request_opened":
            db.execute(
                "INSERT INTO requests (id, session_id, opened_at, data) VALUES (?, ?, ?, ?)",
                (event.request.id, session, event.request.opened_at, encode(event.request)),
            )
        case "request_closed":
            closing = "UPDATE requests SET closed_at = ? WHERE id = ? AND closed_at IS NULL"
            if not db.execute(closing, (event.ts, event.request_id)).rowcount:
                raise RequestClosedError(f"Request {event.request_id} was already answered, or its run has ended.")
        case "cancel_requested":
            if not db.execute("SELECT 1 FROM sessions WHERE id = ? AND run_id = ?", (session, run)).fetchone():
                raise NotFoundError(f"Run {run} has already ended.")
        case "result":
            final = event.status != "waiting"
            db.execute(
                "UPDATE runs SET status = ?, ended_at = ?, input_tokens = ?, output_tokens = ?, cost_nanodollars = ?"
                " WHERE id = ?",
                (
                    event.status,
                    event.ts if final else None,
                    event.usage.input_tokens,
                    event.usage.output_tokens,
                    None if event.cost_usd is None else nanodollars(event.cost_usd),
                    run,
                ),
            )
            if final:
                db.execute("UPDATE sessions SET run_id = NULL WHERE id = ?", (session,))
