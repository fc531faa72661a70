"""Questions that the derived tables answer."""

from typing import Literal, NamedTuple

import msgspec

from oarlock.protocol.codec import well_formed
from oarlock.protocol.errors import NotFoundError
from oarlock.protocol.requests import Request
from oarlock.store.log import Store

Kind = Literal["session", "run", "request"]
SHORTEST_ID = 8

_SOURCES = {
    "session": "SELECT t.id, t.id, t.root_id FROM sessions t",
    "run": "SELECT t.id, s.id, s.root_id FROM runs t JOIN sessions s ON s.id = t.session_id",
    "request": "SELECT t.id, s.id, s.root_id FROM requests t JOIN sessions s ON s.id = t.session_id",
}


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
            for row in db.execute(f"{_SOURCES[kind]} WHERE t.id BETWEEN ? AND ? LIMIT 2", bounds)
        ]
    )
    if len(found) > 1:
        raise NotFoundError(f"{id!r} could be {found[0].id} or {found[1].id}. Give more of the id.")
    if not found:
        raise store.missing(" or ".join(kinds), id)
    return found[0]


async def request(store: Store, id: str) -> tuple[Request, str]:
    """A request, and the run at the top of the tree that opened it."""
    row = await store.db.run(lambda db: db.execute("SELECT data, run_id FROM requests WHERE id = ?", (id,)).fetchone())
    return msgspec.json.decode(row[0], type=Request), row[1]


async def open_requests(store: Store) -> list[Request]:
    sql = "SELECT data FROM requests WHERE closed_at IS NULL ORDER BY opened_at, id"
    rows = await store.db.run(lambda db: db.execute(sql).fetchall())
    return [msgspec.json.decode(data, type=Request) for (data,) in rows]


async def latest_session(store: Store, cwd: str) -> str | None:
    sql = "SELECT id FROM sessions WHERE cwd = ? AND id = root_id ORDER BY updated_at DESC LIMIT 1"
    row = await store.db.run(lambda db: db.execute(sql, (well_formed(cwd),)).fetchone())
    return str(row[0]) if row else None
