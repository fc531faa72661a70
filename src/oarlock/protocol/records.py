"""What the store knows about sessions and runs without reading their logs."""

from typing import Literal

from msgspec import Struct

from oarlock.protocol.events import Status


class SessionInfo(Struct, frozen=True):
    """`root_id` is the session whose log it is in: its own, unless it is a subagent's. `status` is its last run's.

    `cost_usd` is that of the runs that have a result.
    """

    id: str
    root_id: str
    title: str
    cwd: str | None
    forked_from: str | None
    created_at: float
    updated_at: float
    status: Status | Literal["running"] | None
    runs: int
    cost_usd: float | None


class RunInfo(Struct, frozen=True):
    """`seq` numbers its first event. Tokens and cost are those of its last result, and cover its children."""

    id: str
    session_id: str
    parent_id: str | None
    agent: str
    seq: int
    status: Status | Literal["queued", "running"]
    started_at: float
    ended_at: float | None
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
