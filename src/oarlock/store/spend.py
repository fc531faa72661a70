"""What was spent, in whole billionths of a dollar, by day, agent and model. It outlasts the sessions that spent it.

`spend_totals` answers the questions. `spend` has each log's share, to take it out when that log is read in again.
"""

import hashlib
import time
import zlib
from collections.abc import Sequence

from oarlock.protocol.content import nanodollars
from oarlock.protocol.events import AssistantMessage, Spent
from oarlock.protocol.records import CostRow
from oarlock.store.database import Connection

GROUPS = ("day", "agent", "model")
_COUNTS = ("calls", "unpriced_calls", "input_tokens", "output_tokens", "nanodollars")
#: PostgreSQL's writers hold a row until they commit, so each total is spread over several.
_LANES = {"sqlite": 1, "postgres": 8}


def _adding(table: str, key: str, rows: str) -> str:
    sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in _COUNTS)
    return f"INSERT INTO {table} {rows} ON CONFLICT ({key}, day, callers, model) DO UPDATE SET {sums}"


_CALL = "SELECT ?, ?, callers, ?, payer, 1, ?, ?, ?, ? FROM runs WHERE id = ?"
_ADD_TO_LOG, _ADD_TO_TOTAL = _adding("spend", "root_id", _CALL), _adding("spend_totals", "lane", _CALL)
_DROP = "DELETE FROM spend WHERE root_id = ?"
_SHARE = f"SELECT ?, day, callers, model, agent, {', '.join(_COUNTS)} FROM spend WHERE root_id = ?"
_NEGATED = f"SELECT ?, day, callers, model, agent, -{', -'.join(_COUNTS)} FROM spend WHERE root_id = ?"
_SUMS = ", ".join(f"CAST(coalesce(sum({name}), 0) AS BIGINT)" for name in _COUNTS)


def day_of(ts: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(ts))


def _lane(db: Connection, root_id: str) -> int:
    """It is locked as a whole, so that two writers cannot take its rows in different orders."""
    lane = zlib.crc32(root_id.encode()) % _LANES[db.dialect]
    db.lock(f"spend {lane}")
    return lane


def add(db: Connection, root_id: str, event: AssistantMessage | Spent) -> None:
    usage, cost = event.usage, event.cost_usd
    if cost != 0 or usage.input_tokens or usage.output_tokens:
        counts = int(cost is None), usage.input_tokens, usage.output_tokens, nanodollars(cost or 0)
        call = day_of(event.ts), event.model, *counts, event.run_id
        db.execute(_ADD_TO_TOTAL, (_lane(db, root_id), *call))
        db.execute(_ADD_TO_LOG, (root_id, *call))


def forget(db: Connection, root_id: str, share: str | None = None) -> None:
    """What a log has spent; or that earlier `share` of it."""
    db.execute(_adding("spend_totals", "lane", _NEGATED), (_lane(db, root_id), share or root_id))
    db.execute(_DROP, (share or root_id,))


def retire(db: Connection, root_id: str, first_event: bytes) -> None:
    """A log that is deleted gives up its id, so its share goes by its first event from now on."""
    db.execute(_adding("spend", "root_id", _SHARE), (_retired(first_event), root_id))
    db.execute(_DROP, (root_id,))


def restore(db: Connection, root_id: str, first_event: bytes) -> None:
    """A deleted log is back. If it has been counted anew, that takes the place of its old share."""
    if db.execute("SELECT 1 FROM spend WHERE root_id = ? LIMIT 1", (root_id,)).fetchone():
        forget(db, root_id, _retired(first_event))


def _retired(first_event: bytes) -> str:
    return hashlib.sha256(first_event).hexdigest()[:32]


def total_again(db: Connection) -> None:
    for lane in range(_LANES[db.dialect]):
        db.lock(f"spend {lane}")
    db.execute("DELETE FROM spend_totals")
    keys = "day, callers, model, agent"
    db.execute(f"INSERT INTO spend_totals SELECT 0, {keys}, {_SUMS} FROM spend GROUP BY {keys}")


def rows(db: Connection, by: Sequence[str], since: str, until: str, agent: str | None) -> list[CostRow]:
    """With an `agent`, what it spent and all that it called."""
    keys = ", ".join(name if name in by else "CAST(NULL AS TEXT)" for name in GROUPS)
    grouping = f" GROUP BY {', '.join(by)} HAVING sum(calls) > 0 ORDER BY {', '.join(by)}" if by else ""
    sql = f"SELECT {keys}, {_SUMS} FROM spend_totals WHERE day BETWEEN ? AND ? AND instr(callers, ?) > 0{grouping}"
    found = db.execute(sql, (since, until, f"/{agent}/" if agent else "/")).fetchall()
    return [CostRow(*row, None if row[4] else row[7] / 1e9) for row in found]  # type: ignore[call-arg]
