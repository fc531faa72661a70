"""Questions that the derived tables answer."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from oarlock.protocol.codec import well_formed
from oarlock.protocol.errors import ConfigError, NotFoundError
from oarlock.protocol.names import split_reference
from oarlock.protocol.records import RunInfo, SessionInfo
from oarlock.protocol.requests import Request
from oarlock.store.database import Connection
from oarlock.store.log import Store

Kind = Literal["session", "run", "request"]
SHORTEST_ID = 8
MAX_SEARCH_CHARS = 200

_SOURCES = {
    "session": "SELECT t.id, t.id, t.root_id FROM sessions t",
    "run": "SELECT t.id, s.id, s.root_id FROM runs t JOIN sessions s ON s.id = t.session_id",
    "request": "SELECT t.id, s.id, s.root_id FROM requests t JOIN sessions s ON s.id = t.session_id",
}
_OWN_RUNS = "FROM runs WHERE root_id = s.root_id AND session_id = s.id AND (status != 'queued' OR id = s.run_id)"
_SESSIONS = (
    "SELECT s.id, s.root_id, coalesce(s.title, ''), s.cwd, s.forked_from, s.created_at, s.updated_at,"
    f" (SELECT status {_OWN_RUNS} ORDER BY seq DESC LIMIT 1), (SELECT count(*) {_OWN_RUNS}),"
    " (SELECT CASE WHEN count(*) = count(cost_nanodollars)"
    " THEN CAST(coalesce(sum(cost_nanodollars), 0) AS DOUBLE PRECISION) / 1e9 END"
    f" {_OWN_RUNS} AND status NOT IN ('running', 'queued')),"
    " (SELECT metadata FROM sessions WHERE id = s.root_id) FROM sessions s"
)
_RUNS = (
    "SELECT id, session_id, parent_id, agent, version, node, schedule, coalesce(title, ''), seq, status, started_at,"
    " ended_at, input_tokens, output_tokens, cost_nanodollars, CASE WHEN runnable = 1 THEN root_id END FROM runs"
)
_request = msgspec.json.Decoder(Request)


class Found(NamedTuple):
    id: str
    session_id: str
    root_id: str
    kind: Kind


async def find(store: Store, id: str, *kinds: Kind) -> Found:
    """What an id names. Its first SHORTEST_ID characters or more will do, if only one thing starts with them."""
    start = well_formed(str(id))
    bounds = (start, start + "~" if len(start) >= SHORTEST_ID else start)
    found = await store.db.run(
        lambda db: [
            Found(row[0], row[1], row[2], kind)
            for kind in kinds
            for row in db.execute(f"{_SOURCES[kind]} WHERE t.id BETWEEN ? AND ? ORDER BY t.id LIMIT 2", bounds)
        ]
    )
    found = [item for item in found if item.id == start] or found
    if len(found) > 1:
        raise NotFoundError(f"{id!r} could be {found[0].id} or {found[1].id}. Give more of the id.")
    if not found:
        raise store.missing(" or ".join(kinds), id)
    return found[0]


async def request(store: Store, id: str) -> tuple[Request, str]:
    """A request, and the run at the top of the tree that opened it."""
    row = await store.db.run(lambda db: db.execute("SELECT data, run_id FROM requests WHERE id = ?", (id,)).fetchone())
    if row is None:
        raise store.missing("request", id)
    return _request.decode(row[0]), row[1]


async def root(store: Store, id: str) -> str:
    found = await find(store, id, "session")
    if found.id != found.root_id:
        raise ConfigError(f"Session {found.id} is a subagent's, and part of session {found.root_id}. Give that one.")
    return found.id


async def length(store: Store, root_id: str) -> int:
    sql = "SELECT coalesce(max(seq), 0) FROM sessions WHERE id = ?"
    return int(await store.db.run(lambda db: db.execute(sql, (root_id,)).fetchone()[0]))


def page(limit: int | None) -> int:
    if limit is not None and (not isinstance(limit, int) or limit < 1):
        raise ConfigError(f"`limit` must be a number, 1 or more, not {limit!r:.50}.")
    return min(limit or 1 << 62, 1 << 62)


async def open_requests(store: Store, root_id: str | None, limit: int | None, after: Request | None) -> list[Request]:
    """Without the held ones whose process is gone."""
    only = [root_id] if root_id else []
    sql = (
        "SELECT r.data, s.owner FROM requests r JOIN sessions s ON s.id = r.root_id WHERE r.closed_at IS NULL"
        f"{' AND r.root_id = ?' * len(only)} AND (r.opened_at, r.id) > (?, ?) ORDER BY r.opened_at, r.id LIMIT ?"
    )
    most = page(limit)

    def work(db: Connection) -> list[Request]:
        found, last = list[Request](), after
        while len(found) < most:
            start = (last.opened_at, last.id) if last else (-1.0, "")
            if not (rows := db.execute(sql, (*only, *start, most - len(found))).fetchall()):
                break
            for data, owner in rows:
                last = _request.decode(data)
                if not last.held or store.alive(db, owner):
                    found.append(last)
        return found

    return await store.db.run(work)


async def due_requests(store: Store, now: float, limit: int) -> list[tuple[Request, str, str]]:
    """Each with its log, and the run at the top of its tree."""
    sql = "SELECT data, root_id, run_id FROM requests WHERE closed_at IS NULL AND deadline <= ? LIMIT ?"
    rows = await store.db.run(lambda db: db.execute(sql, (now, limit)).fetchall())
    return [(_request.decode(data), root_id, run_id) for data, root_id, run_id in rows]


async def orphans(store: Store, only: str | None = None, *, unqueued_for: str | None = None) -> dict[str, int]:
    """The logs, with their lengths, whose run could go on and has no live owner.

    With `unqueued_for`, where there is a queue: only those that this host may run, and that are not in it.
    """
    sql = "SELECT s.id, s.seq, s.owner FROM runs r JOIN sessions s ON s.id = r.root_id WHERE r.runnable = 1"
    values: list[str] = []
    if only:
        sql, values = f"{sql} AND s.id = ? AND r.id = s.run_id", [only]
    elif unqueued_for and store.db.dialect == "postgres":
        queued = "SELECT 1 FROM procrastinate_jobs WHERE queueing_lock = s.id COLLATE \"default\" AND status = 'todo'"
        sql, values = f"{sql} AND coalesce(s.host, ?) = ? AND NOT EXISTS ({queued})", [unqueued_for] * 2

    def work(db: Connection) -> dict[str, int]:
        rows = db.execute(f"{sql} ORDER BY r.started_at", values).fetchall()
        return {id: seq for id, seq, owner in rows if not store.alive(db, owner)}

    return await store.db.run(work)


async def workers_for(store: Store, root_id: str) -> tuple[str | None, bool]:
    """On PostgreSQL: a session's host, and whether another process takes runs from the queue that it is in."""

    def work(db: Connection) -> tuple[str | None, bool]:
        (host,) = db.execute("SELECT host FROM sessions WHERE id = ?", (root_id,)).fetchone() or (None,)
        ids = db.execute("SELECT id FROM processes WHERE works_on = coalesce(?, works_on)", (host,)).fetchall()
        return host, any(id != store.db.process and db.alive(id) for (id,) in ids)

    return await store.db.run(work)


async def _run_infos(store: Store, clause: str, values: Sequence[Any]) -> list[RunInfo]:
    def work(db: Connection) -> list[RunInfo]:
        infos = []
        for *fields, cost, root_id in db.execute(f"{_RUNS} {clause}", values).fetchall():
            sql = "SELECT host, owner FROM sessions WHERE id = ?"
            host, owner = (root_id and db.execute(sql, (root_id,)).fetchone()) or (None, None)
            awaited = host if host and not store.alive(db, owner) else None
            infos.append(RunInfo(*fields, cost, None if cost is None else cost / 1e9, awaited))  # type: ignore[call-arg]
        return infos

    return await store.db.run(work)


def _session_info(*row: Any) -> SessionInfo:
    return SessionInfo(*row[:-1], msgspec.json.decode(row[-1] or b"{}"))  # type: ignore[call-arg]


async def sessions(store: Store, limit: int | None, after: str | None, cwd: str | None) -> list[SessionInfo]:
    where = {
        "(s.created_at, s.id) < (SELECT created_at, id FROM sessions WHERE id = ?)": after,
        "s.cwd = ?": cwd and well_formed(cwd),
    }
    conditions = "".join(f" AND {condition}" for condition, value in where.items() if value)
    sql = f"{_SESSIONS} WHERE s.id = s.root_id{conditions} ORDER BY s.created_at DESC, s.id DESC LIMIT ?"
    values = (*filter(None, where.values()), page(limit))
    return [_session_info(*row) for row in await store.db.run(lambda db: db.execute(sql, values).fetchall())]


async def session(store: Store, id: str) -> SessionInfo:
    if row := await store.db.run(lambda db: db.execute(f"{_SESSIONS} WHERE s.id = ?", (id,)).fetchone()):
        return _session_info(*row)
    raise store.missing("session", id)


async def root_ids(store: Store) -> list[str]:
    return await store.db.run(lambda db: [id for (id,) in db.execute("SELECT id FROM sessions WHERE id = root_id")])


async def runs(store: Store, root_id: str) -> list[RunInfo]:
    return await _run_infos(store, "WHERE root_id = ? ORDER BY seq", (root_id,))


async def recent_runs(
    store: Store,
    limit: int | None,
    after: str | None,
    agent: str | None,
    status: str | None,
    schedule: str | None,
    search: str | None,
) -> list[RunInfo]:
    """Those at the top of their trees; or an agent's, wherever they are."""
    agent, version = split_reference(agent) if agent else (None, None)
    where = {
        "CAST(version AS TEXT) = ?": None if version is None else str(version),
        "(started_at, id) < (SELECT started_at, id FROM runs WHERE id = ?)": after,
        "agent != '' AND agent = ?": agent and well_formed(agent),
        # The first halves let the database use its partial indexes.
        "status = ?" if status == "success" else "status != 'success' AND status = ?": status,
        "schedule != '' AND schedule = ?": schedule and well_formed(schedule),
    }
    if len(search := well_formed(search or "")) > MAX_SEARCH_CHARS:
        raise ConfigError(f"A search has {MAX_SEARCH_CHARS} characters at most.")
    words = search.replace("\0", " ").split()
    conditions = [*(condition for condition, value in where.items() if value), *["parent_id IS NULL"] * (not agent)]
    # `lower` knows only A to Z, and is the faster by far.
    for fold in ("lower" if word.isascii() else "folded" for word in words):
        conditions.append(f"instr({fold}(coalesce(title, '') || ' ' || agent || ' ' || id), {fold}(?)) > 0")
    clause = f"WHERE {' AND '.join(conditions)} ORDER BY started_at DESC, id DESC LIMIT ?"
    return await _run_infos(store, clause, (*filter(None, where.values()), *words, page(limit)))


async def unfinished_run(store: Store, schedule: str) -> RunInfo | None:
    found = await _run_infos(store, "WHERE schedule != '' AND ended_at IS NULL AND schedule = ? LIMIT 1", (schedule,))
    return found[0] if found else None


async def idle_since(store: Store, moment: float) -> list[str]:
    """The logs that have not grown since then, and have no unfinished run."""
    sql = "SELECT id FROM sessions WHERE id = root_id AND run_id IS NULL AND created_at < ? AND updated_at < ?"
    return await store.db.run(lambda db: [id for (id,) in db.execute(sql, (moment, moment))])


async def run(store: Store, id: str) -> RunInfo:
    if found := await _run_infos(store, "WHERE id = ?", (id,)):
        return found[0]
    raise store.missing("run", id)


async def latest_session(store: Store, cwd: str) -> str | None:
    sql = (
        "SELECT s.id FROM sessions s JOIN runs r ON r.root_id = s.id WHERE s.cwd = ?"
        " ORDER BY coalesce(r.ended_at, r.started_at) DESC LIMIT 1"
    )
    row = await store.db.run(lambda db: db.execute(sql, (well_formed(cwd),)).fetchone())
    return str(row[0]) if row else None
