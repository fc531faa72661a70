"""How much a run may still spend, and how much its model can hold."""

from oarlock.models.contract import Model
from oarlock.models.remote import HttpModel
from oarlock.protocol.errors import ModelError
from oarlock.runners.contract import RunContext


class OverBudget(Exception):
    """Raised in place of a model call."""


def over_budget(ctx: RunContext) -> bool:
    """The budget is for the whole run tree. A cost that is not known cannot be held to it, and fails the run."""
    budget, spent = ctx.agent.setup.spec.max_budget_usd, ctx.root.run.cost_usd
    if budget is None:
        return False
    if spent is None:
        raise ModelError("max_budget_usd is set, and a reply came with no cost or token counts, so it cannot be kept.")
    return spent >= budget


async def context_window(ctx: RunContext, model: Model) -> int | None:
    """In tokens: the least of what was configured, what is listed, and what the provider has refused."""
    listed = (await model.listing()).context_window if isinstance(model, HttpModel) else None
    said = ctx.agent.setup.spec.context_window or listed or getattr(model, "context_window", None)
    return min(filter(None, (said, ctx.transcript.refused_at)), default=None)
