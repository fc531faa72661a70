"""What was spent, and whether an agent has reached a cap on that."""

import time
from collections.abc import Iterable, Sequence
from datetime import date

from oarlock.protocol.content import nanodollars
from oarlock.protocol.errors import ConfigError
from oarlock.protocol.names import name_problem, suggestion
from oarlock.protocol.records import CostReport
from oarlock.protocol.spec import AgentSpec
from oarlock.store import agents, spend
from oarlock.store.log import Store

Day = str | date | None


async def report(store: Store, by: str | Sequence[str], since: Day, until: Day, agent: str | None) -> CostReport:
    groups = list(dict.fromkeys([by] if isinstance(by, str) else by))
    for name in groups:
        if name not in spend.GROUPS:
            raise ConfigError(f"Cost is not grouped by {name!r:.50}. {suggestion(str(name), spend.GROUPS)}")
    if agent and (problem := name_problem(agent)):
        raise ConfigError(f"{problem} Cost is kept by name, for all versions.")
    period = _day("since", since or date.min), _day("until", until or date.max), agent
    return await store.db.run(
        lambda db: CostReport(tuple(spend.rows(db, groups, *period)) if groups else (), spend.rows(db, (), *period)[0])
    )


def _day(name: str, given: str | date) -> str:
    try:
        return (given if isinstance(given, date) else date.fromisoformat(given)).isoformat()[:10]
    except (TypeError, ValueError):
        raise ConfigError(f"`{name}` must be a date such as 2026-03-31, not {given!r:.50}.") from None


async def reached_cap(store: Store, specs: Iterable[AgentSpec]) -> str | None:
    today = spend.day_of(time.time())
    for spec in specs:
        # A cap is on a name, so an earlier version does not escape it.
        spec = (spec.version is not None and await agents.get(store, spec.name, None)) or spec
        for cap, since, period in (
            (spec.max_daily_usd, today, "day"),
            (spec.max_monthly_usd, f"{today[:8]}01", "month"),
        ):
            if not cap:
                continue
            spent = (await report(store, (), since, today, spec.name)).total.nanodollars
            if spent >= nanodollars(cap):
                return f"{spec.name} has spent ${spent / 1e9:g} this {period} (UTC), and its cap is ${cap:g}."
    return None
