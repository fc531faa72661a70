"""The tables derived from the log. They change in the append's transaction, and refuse what cannot follow."""

from oarlock.protocol.codec import decode_event, encode
from oarlock.protocol.content import nanodollars
from oarlock.protocol.errors import NotFoundError, RequestClosedError, SessionBusyError
from oarlock.protocol.events import ChildEvent, Event, Result, RunStarted, UserMessage
from oarlock.store import spend
from oarlock.store.database import Connection

TITLE_CHARS = 80
_PROJECTED = {
    *("run_started", "run_resumed", "result", "configured", "user", "renamed", "forked", "imported"),
    *("request_opened", "request_closed", "cancel_requested", "steered", "queued"),
}
_ACTIVE_RUN = "SELECT r.id, r.payer, r.callers FROM sessions s JOIN runs r ON r.id = s.run_id WHERE s.id = ?"


def project(db: Connection, event: Event, data: bytes) -> None:
    inner = event.event if event.type == "child" else event
    if inner.type == "assistant" or inner.type == "spent":
        spend.add(db, event.session_id, inner)
    # From the stored bytes, so that the tables hold no text that the log does not.
    elif event.type in _PROJECTED or inner.type in ("run_started", "user", "result"):
        _apply(db, decode_event(data))


def _apply(db: Connection, event: Event) -> None:
    session, run = event.session_id, event.run_id
    match event.type:
        case "run_started":
            _start(db, event, None)
        case "result":
            _end(db, event)
        case "child" if event.event.type == "run_started":
            _start(db, event.event, event)
        case "child" if event.event.type == "result":
            _end(db, event.event)
        case "child" if event.event.type == "user":
            _entitle(db, event.event)
        case "run_resumed":
            db.execute("UPDATE runs SET status = 'running' WHERE root_id = ? AND status = 'waiting'", (session,))
            db.execute(
                "UPDATE runs SET runnable = 1, status = ? WHERE id = ?", ("queued" if event.queued else "running", run)
            )
        case "configured":
            setup = event.setup
            values = setup.cwd, setup.host, encode(setup.metadata) if setup.metadata else None, session
            db.execute("UPDATE sessions SET cwd = ?, host = ?, metadata = ? WHERE id = ?", values)
        case "user":
            _entitle(db, event)
        case "imported" if not event.trusted:
            # Or a file could use up an agent's cap.
            spend.forget(db, session)
        case "renamed":
            db.execute("UPDATE sessions SET title = ? WHERE id = ?", (event.title, session))
        case "forked":
            db.execute("UPDATE sessions SET forked_from = ? WHERE id = ?", (event.source, session))
        case "request_opened":
            request = event.request
            db.execute(
                "INSERT INTO requests (id, root_id, run_id, session_id, opened_at, deadline, data)"
                " VALUES (?, ?, ?, ?, ?, ?, ?)",
                (request.id, session, run, request.session_id, request.opened_at, request.deadline, encode(request)),
            )
        case "request_closed":
            closing = "UPDATE requests SET closed_at = ? WHERE id = ? AND closed_at IS NULL"
            if not db.execute(closing, (event.ts, event.request_id)).rowcount:
                raise RequestClosedError(f"Request {event.request_id} was already answered, or its run has ended.")
            db.execute("UPDATE runs SET runnable = 1 WHERE id = ?", (run,))
        case "cancel_requested" | "steered" | "queued":
            if not db.execute("SELECT 1 FROM sessions WHERE id = ? AND run_id = ?", (session, run)).fetchone():
                raise NotFoundError(f"Run {run} has already ended.")
            if event.type == "queued":
                db.execute(
                    "INSERT INTO runs (id, root_id, session_id, agent, seq, status, runnable, started_at)"
                    " VALUES (?, ?, ?, ?, ?, 'queued', 0, ?)",
                    (event.next_run_id, session, session, event.setup.spec.name, event.seq, event.ts),
                )


def _entitle(db: Connection, event: UserMessage) -> None:
    if event.source == "user":
        title = " ".join(event.text[: 10 * TITLE_CHARS].replace("\0", " ").split())[:TITLE_CHARS]
        db.execute("UPDATE sessions SET title = ? WHERE id = ? AND title IS NULL", (title, event.session_id))
        db.execute("UPDATE runs SET title = ? WHERE id = ? AND title IS NULL", (title, event.run_id))


def _start(db: Connection, event: RunStarted, child: ChildEvent | None) -> None:
    session, root = event.session_id, (child or event).session_id
    if child:
        db.execute(
            "INSERT INTO sessions (id, root_id, created_at, updated_at) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
            (session, root, event.ts, event.ts),
        )
    claim = "UPDATE sessions SET run_id = ? WHERE id = ? AND root_id = ? AND run_id IS NULL"
    if not db.execute(claim, (event.run_id, session, root)).rowcount:
        raise SessionBusyError(f"Session {session} already has a run.")
    if event.queued:
        db.execute("DELETE FROM runs WHERE id = ? AND root_id = ? AND status = 'queued'", (event.run_id, root))
    above = child and db.execute(_ACTIVE_RUN, (child.parent_id,)).fetchone()
    parent, payer, callers = above or (None, "", "/")
    # What it spends is the nearest saved agent's, and counts towards the caps of all those that led to it.
    if event.agent:
        payer, callers = event.agent, f"{callers}{event.agent}/"
    agent = event.agent or (child.agent if child and not event.node else "")
    db.execute(
        "INSERT INTO runs (id, root_id, session_id, parent_id, agent, version, node, schedule, payer, callers, seq,"
        " status, runnable, started_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(event.run_id, root, session, parent, agent, event.version, event.node, event.schedule, payer, callers),
            *(event.seq, "queued" if event.queued else "running", int(child is None), event.ts),
        ),
    )


def _end(db: Connection, event: Result) -> None:
    final = event.status != "waiting"
    cost = None if event.cost_usd is None else nanodollars(event.cost_usd)
    db.execute(
        "UPDATE runs SET status = ?, runnable = ?, ended_at = ?, input_tokens = ?, output_tokens = ?,"
        " cost_nanodollars = ? WHERE id = ?",
        (
            *(event.status, int(any(request.held for request in event.pending)), event.ts if final else None),
            *(event.usage.input_tokens, event.usage.output_tokens, cost, event.run_id),
        ),
    )
    if final:
        db.execute("UPDATE sessions SET run_id = NULL WHERE id = ?", (event.session_id,))
    else:
        db.execute("UPDATE runs SET status = 'waiting' WHERE root_id = ? AND status = 'running'", (event.session_id,))
