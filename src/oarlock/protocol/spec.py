"""An agent as plain data, and what a session logs about how it was set up."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from oarlock.protocol.graph import Graph, Items, doc

PermissionMode = Literal["default", "acceptEdits", "plan", "dontAsk", "bypassPermissions"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
Auth = Literal["api", "subscription", "inherit"]
Count = Annotated[int, Meta(ge=1)]
Dollars = Annotated[float, Meta(gt=0, le=1e9)]
Seconds = Annotated[float, Meta(gt=0, le=7 * 86_400)]


class Permissions(Struct, frozen=True, forbid_unknown_fields=True):
    """Rules such as `Bash(git diff:*)`. Deny goes before ask, and ask before allow."""

    allow: Items[str] = ()
    ask: Items[str] = ()
    deny: Items[str] = ()


class Sandbox(Struct, frozen=True, forbid_unknown_fields=True):
    """`write` names folders that commands may change, beside the working folders."""

    network: bool = False
    write: Items[str] = ()


class Subagent(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is left out is as the agent that starts it has it."""

    description: Annotated[str, Meta(min_length=1)]
    prompt: str | None = None
    tools: Items[str] | None = None
    disallowed_tools: Items[str] = ()
    model: str | None = None
    effort: Effort | None = None
    max_turns: Count | None = None


class McpServer(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A `command` to start, or a `url`. Any text in it may hold `${VARIABLE:-default}` or `${secret:NAME}`."""

    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    command: str | None = None
    args: Items[str] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    start_timeout: Seconds = 60.0
    call_timeout: Seconds = 600.0


class AgentSpec(Struct, frozen=True, kw_only=True, gc=False):
    """Everything about an agent that can be written down. The descriptions are what `brief` tells an author."""

    name: Annotated[str, doc("Letters, digits, - and _. By default the name of its file.")] = ""
    #: Set by the store: from 1 for a saved agent, and 0 for a starter.
    version: int | None = None
    description: Annotated[str, doc("What it is for. An agent that has it as a tool reads this.")] = ""
    runner: Annotated[str, doc("What drives it.")] = "native"
    graph: Annotated[Graph | None, doc("Makes it a graph of other agents.")] = None
    model: Annotated[str | None, doc("provider:id or a tier. By default its caller's, or the default tier.")] = None
    fallback_model: Annotated[str | None, doc("Takes over when the model is not available.")] = None
    base_url: Annotated[str | None, doc("The model's endpoint.")] = None
    api_key: Annotated[str | None, doc("`${secret:NAME}`, never the key itself.")] = None
    headers: Annotated[dict[str, str], doc("For the model's endpoint.")] = {}
    auth: Annotated[Auth | None, doc("For Claude Code.")] = None
    effort: Effort | None = None
    thinking_tokens: Annotated[
        Annotated[int, Meta(ge=0)] | None, doc("For Anthropic's models: the most; 0 for none.")
    ] = None
    max_tokens: Annotated[Count | None, doc("The most in one reply.")] = None
    context_window: Annotated[Annotated[int, Meta(ge=1000)] | None, doc("The model's, where it is not known.")] = None
    system_prompt: Annotated[str | None, doc("Replaces the default one, which is for coding.")] = None
    append_system_prompt: Annotated[str | None, doc("Adds to it.")] = None
    tools: Annotated[
        Items[str] | None, doc("Tools, saved agents and `mcp__server`s. By default the coding tools; [] for none.")
    ] = None
    allowed_tools: Annotated[Items[str] | None, doc("Offers only these, and runs them unasked.")] = None
    disallowed_tools: Annotated[Items[str], doc("Never offered.")] = ()
    mcp_servers: Annotated[dict[str, McpServer], doc("Servers of its own, by name.")] = {}
    agents: Annotated[dict[str, Subagent], doc("Subagents of its own, by name.")] = {}
    memory: Annotated[
        Items[str], doc("Namespaces for the Memory tools. `scratchpad` is one for its run tree alone.")
    ] = ()
    env: Annotated[dict[str, str], doc("For its commands. A value may hold `${secret:NAME}`.")] = {}
    permission_mode: Annotated[PermissionMode, doc("By default, edits and commands ask a person.")] = "default"
    permissions: Annotated[Permissions, doc("Rules such as `Bash(git diff:*)` and `Edit(src/**)`.")] = Permissions()
    sandbox: Annotated[Sandbox | None, doc("Confines its commands; true for the defaults.")] = None
    project_files: Annotated[bool, doc("Whether it reads AGENTS.md, .claude and the like.")] = True
    output_schema: Annotated[dict[str, Any] | None, doc("A JSON Schema that its answer must fit.")] = None
    max_turns: Annotated[Count | None, doc("The most model calls in a run.")] = None
    max_budget_usd: Annotated[Dollars | None, doc("The most that a run may cost.")] = None
    max_daily_usd: Annotated[Dollars | None, doc("The most that all its runs may cost in a day, in UTC.")] = None
    max_monthly_usd: Annotated[Dollars | None, doc("The same for a calendar month.")] = None
    max_subagents: Annotated[int, Meta(ge=0)] = 100
    max_subagent_depth: Annotated[int, Meta(ge=0, le=20)] = 3

    def __post_init__(self) -> None:
        if self.graph and self.runner == "native":
            force_setattr(self, "runner", "graph")


class Setup(Struct, frozen=True, kw_only=True, gc=False):
    """A session's options as they are logged. `host` is set when it works on one machine's files."""

    spec: AgentSpec
    cwd: str
    add_dirs: tuple[str, ...] = ()
    trust_project: bool = False
    #: With a sandbox, what `trust_project` found at first. A confined command must not get its own files trusted.
    trusted_files: tuple[str, ...] | None = None
    host: str | None = None
    #: The caller's own, such as whose session it is.
    metadata: dict[str, str] = {}
    #: What a process must bring, by the option that holds that code or secret: `{"tools": ["clock"], "api_key": []}`.
    needs: dict[str, tuple[str, ...]] = {}
    #: The saved agents that it uses at any depth, as they were when it first named them.
    saved: dict[str, AgentSpec] = {}
