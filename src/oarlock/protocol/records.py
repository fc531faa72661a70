"""What the store knows without reading a log."""

from typing import Any, Literal

from msgspec import Struct

from oarlock.protocol.events import Failure, Status

RunStatus = Literal[Status, "queued", "running"]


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
    status: RunStatus | None
    runs: int
    cost_usd: float | None
    metadata: dict[str, str]


class RunInfo(Struct, frozen=True):
    """`seq` numbers its first event. Tokens and cost are those of its last result, and cover its children.

    `agent` is a saved agent with its `version`, or a subagent. `node` is its place in a graph.
    `awaited_host` is set while it could go on, has no process, and needs one on that host.
    """

    id: str
    session_id: str
    parent_id: str | None
    agent: str
    version: int | None
    node: str
    schedule: str
    title: str
    seq: int
    status: RunStatus
    started_at: float
    ended_at: float | None
    input_tokens: int
    output_tokens: int
    nanodollars: int | None
    cost_usd: float | None
    awaited_host: str | None


class RunDetail(RunInfo, frozen=True):
    """With what it was asked and what came of it, which are read from its log."""

    input: str
    text: str
    output: Any
    error: Failure | None
    model: str | None
    steps: int
    #: The names of the tools that it called, in order.
    tool_calls: tuple[str, ...]


class Comparison(Struct, frozen=True):
    """`changes` has each option that differs, with its two values. `diff` is from the first answer to the second."""

    first: RunDetail
    second: RunDetail
    changes: dict[str, tuple[Any, Any]]
    diff: str


class AgentVersion(Struct, frozen=True):
    """One save of an agent."""

    name: str
    version: int
    saved_at: float


class CostRow(Struct, frozen=True):
    """What was not grouped by is None. `nanodollars` is of the priced calls; `cost_usd` is None unless all are."""

    day: str | None
    agent: str | None
    model: str | None
    calls: int
    unpriced_calls: int
    input_tokens: int
    output_tokens: int
    nanodollars: int
    cost_usd: float | None


class CostReport(Struct, frozen=True):
    """A row for each group, and their sum."""

    items: tuple[CostRow, ...]
    total: CostRow


class MemoryEntry(Struct, frozen=True):
    """`version` rises with every write, also across a delete."""

    namespace: str
    key: str
    value: Any
    version: int
    updated_at: float


class SecretInfo(Struct, frozen=True):
    """A stored secret, without its value."""

    name: str
    updated_at: float


class Schedule(Struct, frozen=True, kw_only=True):
    """`next_at` is None while it is paused. `note` says why it did not run when it was last due."""

    name: str
    agent: str
    input: str
    cron: str
    timezone: str
    missed: Literal["once", "skip"]
    overlap: Literal["skip", "allow"]
    cwd: str
    host: str
    created_at: float
    next_at: float | None = None
    last_run_id: str | None = None
    note: str = ""


ToolSource = Literal["builtin", "registered", "file", "entry_point", "mcp"]


class ToolInfo(Struct, frozen=True):
    """`origin` is its module, file or entry point. One with an `error` cannot be used."""

    name: str
    source: ToolSource
    origin: str
    description: str = ""
    input_schema: dict[str, Any] = {}
    read_only: bool = False
    error: str | None = None


class ModelInfo(Struct, frozen=True):
    """`tiers` has those that stand for it now. Prices are dollars for a million tokens, and None where unknown."""

    name: str
    tiers: tuple[str, ...]
    #: Why it cannot be used, such as a key that is not set.
    problem: str | None
    input_usd: float | None
    output_usd: float | None
    context_window: int | None


class Finding(Struct, frozen=True):
    """`absent` is for something optional."""

    subject: str
    status: Literal["ok", "absent", "problem"]
    text: str


class FileInfo(Struct, frozen=True):
    """An upload."""

    id: str
    name: str
    media_type: str
    size: int
    created_at: float


class Change(Struct, frozen=True):
    """A run at the top of its tree has a new status, or one of its requests was opened or closed."""

    seq: int
    ts: float
    type: Literal["run", "request"]
    status: Literal[RunStatus, "opened", "closed"]
    session_id: str
    run_id: str
    request_id: str | None


class RuntimeInfo(Struct, frozen=True):
    """The counts are of the runs that this runtime hosts. `last_change` is a position for `changes`.

    `cwd` is where a run works unless it is told otherwise.
    """

    version: str
    host_id: str
    active_runs: int
    queued_runs: int
    max_active_runs: int | None
    last_change: int
    cwd: str
