"""How much a run may still spend, and how much its model can hold."""

import math

from oarlock.models.contract import Model
from oarlock.models.remote import HttpModel
from oarlock.protocol.errors import ModelError
from oarlock.protocol.spec import AgentSpec
from oarlock.runners.contract import RunContext


class OverBudget(Exception):
    """Raised in place of a model call."""


async def over_budget(ctx: RunContext) -> bool:
    """A budget is for a run and all below it. A cost that is not known cannot be held to it, and fails the run."""
    capped = False
    for log in ctx.transcript.lineage():
        capped |= bool(log.setup and log.setup.spec.version is not None)
        if log.setup and (limit := limit_in(log.setup.spec)):
            if log.run.cost_usd is None:
                raise ModelError(
                    f"{limit} is set, and a reply came with no cost or token counts, so it cannot be kept."
                )
            if log.run.cost_usd >= (log.setup.spec.max_budget_usd or math.inf):
                return True
            capped = True
    return capped and await ctx.reached_cap()


def limit_in(spec: AgentSpec) -> str | None:
    """The name of a limit on its cost, if it has one."""
    return next((name for name in ("max_budget_usd", "max_daily_usd", "max_monthly_usd") if getattr(spec, name)), None)


async def context_window(ctx: RunContext, model: Model) -> int | None:
    """In tokens: the least of what was configured, what is listed, and what the provider has refused."""
    listed = (await model.listing()).context_window if isinstance(model, HttpModel) else None
    said = ctx.agent.setup.spec.context_window or listed or getattr(model, "context_window", None)
    return min(filter(None, (said, ctx.transcript.refused_at)), default=None)
