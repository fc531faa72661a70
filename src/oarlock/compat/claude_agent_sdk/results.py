"""A run's result in the package's terms."""

import re

from oarlock import Result, Usage
from oarlock.compat.claude_agent_sdk.messages import Json
from oarlock.compat.claude_agent_sdk.shapes import model_of, usage_of
from oarlock.protocol.errors import ModelError, error_for

#: By status, or by the code of an error: the subtype and the terminal reason.
_ENDINGS = {
    "max_turns": ("error_max_turns", "max_turns"),
    "max_budget": ("error_max_budget_usd", "budget_exhausted"),
    "output": ("error_max_structured_output_retries", None),
}
_ERRORS = {401: "authentication_failed", 402: "billing_error", 403: "authentication_failed", 429: "rate_limit"}


def is_api_error(result: Result) -> bool:
    return result.error is not None and isinstance(error_for(result.error.code, ""), ModelError)


def api_status(result: Result) -> int | None:
    found = re.search(r" answered (\d{3})\b", result.error.message if result.error else "")
    return int(found[1]) if found else None


def error_kind(result: Result) -> str:
    status = api_status(result) or 0
    return _ERRORS.get(status, "server_error" if status >= 500 else "unknown")


def ending_of(result: Result, halted_by: str, in_tools: bool) -> Json:
    """The fields of a ResultMessage that say how it ended."""
    if is_api_error(result):
        assert result.error
        failure = {"result": f"API Error: {result.error.message}", "api_error_status": api_status(result)}
        return {"subtype": "success", "is_error": True, "terminal_reason": "api_error", **failure}
    if result.status in ("success", "refused") or halted_by == "hook":
        reason = "hook_stopped" if halted_by else "completed" if result.steps else None
        said = {"result": "" if halted_by else result.text, "structured_output": result.output}
        return {"subtype": "success", "is_error": False, "terminal_reason": reason, **said}
    aborted = ("aborted_tools" if in_tools else "aborted_streaming") if result.status == "cancelled" else None
    subtype, reason = _ENDINGS.get(
        result.error.code if result.error else result.status, ("error_during_execution", aborted)
    )
    why = result.error.message if result.error else f"The run ended with the status {result.status}."
    return {"subtype": subtype, "is_error": True, "terminal_reason": reason, "errors": [why]}


class Spending:
    """Of the whole session, as the package reports it."""

    def __init__(self) -> None:
        self._by_model: dict[str, tuple[Usage, float]] = {}
        self.total = 0.0
        self.is_known = True

    def add(self, model: str, usage: Usage, cost: float | None) -> None:
        before, spent = self._by_model.get(model_of(model), (Usage(), 0.0))
        if model:
            self._by_model[model_of(model)] = before + usage, spent + (cost or 0)
        self.total += cost or 0
        self.is_known &= cost is not None

    def by_model(self) -> dict[str, Json]:
        def camel(name: str) -> str:
            return re.sub("_(.)", lambda found: found[1].upper(), name)

        return {
            model: {**{camel(name): count for name, count in usage_of(usage).items()}, "costUSD": cost}
            for model, (usage, cost) in self._by_model.items()
        }
