"""An agent as plain data, and what a session logs about how it was set up."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

PermissionMode = Literal["default", "acceptEdits", "plan", "dontAsk", "bypassPermissions"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
Auth = Literal["api", "subscription", "inherit"]
Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0, le=7 * 86_400)]


class Permissions(Struct, frozen=True, forbid_unknown_fields=True):
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class Sandbox(Struct, frozen=True, forbid_unknown_fields=True):
    """`write` names folders that commands may change, beside the working folders."""

    network: bool = False
    write: tuple[str, ...] = ()


class Subagent(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is left out is as the agent that starts it has it."""

    description: Annotated[str, Meta(min_length=1)]
    prompt: str | None = None
    tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    model: str | None = None
    effort: Effort | None = None
    max_turns: Count | None = None


class McpServer(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A `command` to start, or a `url`. Any text in it may hold `${VARIABLE}` or `${VARIABLE:-default}`."""

    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    start_timeout: Seconds = 60.0
    call_timeout: Seconds = 600.0


class AgentSpec(Struct, frozen=True, kw_only=True):
    """Everything about an agent that can be written down. `tools=None` means the built-in tools."""

    runner: str = "native"
    model: str | None = None
    fallback_model: str | None = None
    base_url: str | None = None
    auth: Auth | None = None
    effort: Effort | None = None
    max_tokens: Count | None = None
    context_window: Annotated[int, Meta(ge=1000)] | None = None
    system_prompt: str | None = None
    append_system_prompt: str | None = None
    tools: tuple[str, ...] | None = None
    allowed_tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    mcp_servers: dict[str, McpServer] = {}
    agents: dict[str, Subagent] = {}
    permission_mode: PermissionMode = "default"
    permissions: Permissions = Permissions()
    sandbox: Sandbox | None = None
    project_files: bool = True
    output_schema: dict[str, Any] | None = None
    max_turns: Count | None = None
    max_budget_usd: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    max_subagents: Annotated[int, Meta(ge=0)] = 100
    max_subagent_depth: Annotated[int, Meta(ge=0, le=20)] = 3


class Setup(Struct, frozen=True, kw_only=True):
    """A spec, where it runs, and the names of what a process must bring to go on with it.

    `needs` maps an option that holds code or secrets to the names in it: `{"tools": ["clock"], "api_key": []}`.
    `host` is set when the session works on one machine's files.
    """

    spec: AgentSpec
    cwd: str
    add_dirs: tuple[str, ...] = ()
    trust_project: bool = False
    #: With a sandbox, what `trust_project` found at first. A confined command must not get its own files trusted.
    trusted_files: tuple[str, ...] | None = None
    host: str | None = None
    needs: dict[str, tuple[str, ...]] = {}
