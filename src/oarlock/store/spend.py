"""What was spent, in whole billionths of a dollar, by day, agent and model. It outlasts the sessions that spent it."""

import time
from collections.abc import Sequence

from oarlock.protocol.content import nanodollars
from oarlock.protocol.events import AssistantMessage, Spent
from oarlock.protocol.records import CostRow
from oarlock.store.database import Connection

GROUPS = ("day", "agent", "model")
_COUNTS = ("calls", "unpriced_calls", "input_tokens", "output_tokens", "nanodollars")
_ADD = (
    "INSERT INTO spend SELECT ?, callers, ?, root_id, payer, 1, ?, ?, ?, ? FROM runs WHERE id = ?"
    " ON CONFLICT (day, callers, model, root_id) DO UPDATE SET "
    + ", ".join(f"{name} = spend.{name} + excluded.{name}" for name in _COUNTS)
)


def day_of(ts: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(ts))


def add(db: Connection, event: AssistantMessage | Spent) -> None:
    usage, cost = event.usage, event.cost_usd
    if cost != 0 or usage.input_tokens or usage.output_tokens:
        counts = int(cost is None), usage.input_tokens, usage.output_tokens, nanodollars(cost or 0)
        db.execute(_ADD, (day_of(event.ts), event.model, *counts, event.run_id))


def rows(db: Connection, by: Sequence[str], since: str, until: str, agent: str | None) -> list[CostRow]:
    """With an `agent`, what it spent and all that it called."""
    keys = ", ".join(name if name in by else "CAST(NULL AS TEXT)" for name in GROUPS)
    sums = ", ".join(f"CAST(coalesce(sum({name}), 0) AS BIGINT)" for name in _COUNTS)
    grouping = f" GROUP BY {', '.join(by)} ORDER BY {', '.join(by)}" if by else ""
    sql = f"SELECT {keys}, {sums} FROM spend WHERE day BETWEEN ? AND ? AND instr(callers, ?) > 0{grouping}"
    found = db.execute(sql, (since, until, f"/{agent}/" if agent else "/")).fetchall()
    return [CostRow(*row, None if row[4] else row[7] / 1e9) for row in found]  # type: ignore[call-arg]
