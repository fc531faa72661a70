"""The bodies of the HTTP API's requests and responses, where they are not the runtime's own types."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from oarlock.protocol.events import Event
from oarlock.protocol.graph import doc
from oarlock.protocol.spec import (
    Auth,
    Count,
    Dollars,
    Effort,
    McpServer,
    PermissionMode,
    Permissions,
    Sandbox,
    Subagent,
)

T = TypeVar("T")

MAX_BODY_BYTES = 32_000_000
MAX_PAGE = 1000
MAX_MARKDOWN_CHARS = 1_000_000

Position = Annotated[int, Meta(ge=0, lt=1 << 53)]
Mode = Annotated[
    Literal["wait", "background", "stream"],
    doc("Answer with the run's next result, with a handle at once, or with its events through that result."),
]


class Page(Struct, Generic[T], frozen=True):
    """While `next` is not null, pass it as `after`."""

    items: list[T]
    next: str | None = None


class EventPage(Struct, frozen=True):
    items: list[Event]
    next: str | None = None


class Problem(Struct, frozen=True):
    code: str
    message: str
    field: str | None = None


class ErrorBody(Struct, frozen=True):
    error: Problem


class Handle(Struct, frozen=True):
    """A run that goes on by itself. Its events come `after` that number, unless it is `blocked`."""

    run_id: str
    session_id: str
    after: int
    blocked: Problem | None


class Health(Struct, frozen=True):
    status: Literal["ok"]


class Text(Struct, frozen=True):
    text: str


class Body(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class RunOptions(Body, frozen=True, kw_only=True, omit_defaults=True):
    """The library's options that are data. Paths are the server's."""

    runner: str | None = None
    model: str | None = None
    fallback_model: str | None = None
    base_url: str | None = None
    api_key: str | None = None
    headers: dict[str, str] | None = None
    auth: Auth | None = None
    effort: Effort | None = None
    thinking_tokens: int | None = None
    max_tokens: Count | None = None
    context_window: int | None = None
    system_prompt: str | None = None
    append_system_prompt: str | None = None
    output_schema: dict[str, Any] | None = None
    tools: list[str] | None = None
    allowed_tools: list[str] | None = None
    disallowed_tools: list[str] | None = None
    mcp_servers: dict[str, McpServer] | None = None
    agents: dict[str, Subagent] | None = None
    memory: list[str] | None = None
    permission_mode: PermissionMode | None = None
    permissions: Permissions | None = None
    sandbox: bool | Sandbox | None = None
    max_turns: Count | None = None
    max_budget_usd: Dollars | None = None
    max_subagents: int | None = None
    max_subagent_depth: int | None = None
    cwd: str | None = None
    add_dirs: list[str] | None = None
    env: dict[str, str] | None = None
    metadata: dict[str, str] | None = None
    project_files: bool | None = None
    trust_project: bool | None = None


class WithOptions(Body, frozen=True, kw_only=True):
    options: RunOptions | None = None


class InlineFile(Body, frozen=True, kw_only=True):
    name: str
    data: Annotated[bytes, doc("In base64.")]


class Input(Body, frozen=True, kw_only=True):
    input: str = ""
    attachments: Annotated[list[str | InlineFile], Meta(max_length=100), doc("The ids of uploads, or files.")] = []


class AgentRun(Input, frozen=True, kw_only=True):
    options: RunOptions | None = None
    mode: Mode = "wait"
    idempotency_key: Annotated[str | None, doc("In place of the header Idempotency-Key.")] = None


class NewRun(AgentRun, frozen=True, kw_only=True):
    agent: Annotated[str | dict[str, Any] | None, doc("A saved agent, or the fields of an AgentSpec.")] = None


class SessionRun(AgentRun, frozen=True, kw_only=True):
    queue: Annotated[bool, doc("If the session is busy, queue the run and do not refuse it.")] = False
    reset: Annotated[list[str], doc("The options to put back to their defaults.")] = []


class NewSession(WithOptions, frozen=True, kw_only=True):
    id: Annotated[str, doc("One of your own: ses_ and 16 or 32 hex digits.")] = ""
    agent: str | dict[str, Any] | None = None


class Continuation(WithOptions, frozen=True, kw_only=True):
    mode: Mode = "wait"


class Attach(Continuation, frozen=True, kw_only=True):
    after: Position | None = None


class Rerun(Continuation, frozen=True, kw_only=True):
    version: Position | None = None


class Fire(Body, frozen=True, kw_only=True):
    mode: Mode = "wait"


class Reconfigured(WithOptions, frozen=True, kw_only=True):
    reset: list[str] = []


class Compact(Reconfigured, frozen=True, kw_only=True):
    instructions: str = ""


class Response(Body, frozen=True, kw_only=True):
    """Give `answer`: text, choices, or allow or deny. Or give a `decision`, with its `text` or `choices`."""

    answer: str | bool | list[str] | None = None
    decision: Literal["allow", "allow_session", "deny", "reply"] | None = None
    text: str = ""
    choices: tuple[str, ...] = ()


class Answering(WithOptions, frozen=True, kw_only=True):
    response: Response
    mode: Mode = "background"


class Fork(Body, frozen=True, kw_only=True):
    """Each is a run's id, or an event's number."""

    at: str | int | None = None
    before: str | int | None = None


class Rewind(Fork, frozen=True, kw_only=True):
    files: bool | Literal["only"] = False


class Rename(Body, frozen=True, kw_only=True):
    title: str


class Prune(Body, frozen=True, kw_only=True):
    days: float


class Pruned(Struct, frozen=True):
    deleted: list[str]


class Reindexed(Struct, frozen=True):
    logs: int


class AgentFiles(Body, frozen=True, kw_only=True):
    files: Annotated[dict[str, str], Meta(max_length=1000), doc("Each text, by a name that ends in its format.")]
    check_only: bool = False


class MemoryValue(Body, frozen=True, kw_only=True):
    value: Any
    if_version: Position | None = None


class SecretValue(Body, frozen=True, kw_only=True):
    value: str


class NewSchedule(Body, frozen=True, kw_only=True):
    name: str
    agent: str
    cron: str
    input: str
    timezone: str = "UTC"
    missed: str = "once"
    overlap: str = "skip"
    cwd: str = "."
    replace: bool = False


class Ticket(Body, frozen=True, kw_only=True):
    ticket: str


class Token(Struct, frozen=True):
    token: str


class Texts(Body, frozen=True, kw_only=True):
    texts: Annotated[list[str], Meta(max_length=MAX_PAGE)]


class Trust(Body, frozen=True, kw_only=True):
    folder: str
    trusted: bool = True
