"""What a run needs from a person, and what the person said."""

from typing import Any, Literal

from msgspec import Struct


class Request(Struct, frozen=True, kw_only=True):
    """A permission that a run waits for. An approval holds for exactly this `input` and `target`."""

    id: str
    session_id: str
    run_id: str
    opened_at: float
    kind: Literal["permission"] = "permission"
    question: str
    reason: str = ""
    call_id: str
    tool: str
    input: dict[str, Any]
    target: str | None = None
    diff: str | None = None


class Answer(Struct, frozen=True):
    """A person's answer. The model is told the `text` of a denial."""

    decision: Literal["allow", "deny"]
    text: str = ""
