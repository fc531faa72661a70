"""The options and what goes into them, with the package's fields in its order."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from oarlock.compat.claude_agent_sdk.messages import Json

PermissionMode = Literal["default", "acceptEdits", "plan", "bypassPermissions", "dontAsk", "auto"]
EffortLevel = Literal["low", "medium", "high", "xhigh", "max"]
SettingSource = Literal["user", "project", "local"]
HookCallback = Callable[[Any, str | None, Any], Awaitable[Json]]


@dataclass
class PermissionRuleValue:
    tool_name: str
    rule_content: str | None = None


@dataclass
class PermissionUpdate:
    type: str
    rules: list[PermissionRuleValue] | None = None
    behavior: str | None = None
    mode: PermissionMode | None = None
    directories: list[str] | None = None
    destination: str | None = None


@dataclass
class ToolPermissionContext:
    signal: Any = None
    suggestions: list[PermissionUpdate] = field(default_factory=list)
    tool_use_id: str | None = None
    agent_id: str | None = None
    blocked_path: str | None = None
    decision_reason: str | None = None
    title: str | None = None
    display_name: str | None = None
    description: str | None = None
    auto_mode_unchecked: bool = False


@dataclass
class PermissionResultAllow:
    behavior: Literal["allow"] = "allow"
    updated_input: Json | None = None
    updated_permissions: list[PermissionUpdate] | None = None


@dataclass
class PermissionResultDeny:
    behavior: Literal["deny"] = "deny"
    message: str = ""
    interrupt: bool = False


PermissionResult = PermissionResultAllow | PermissionResultDeny
CanUseTool = Callable[[str, Json, ToolPermissionContext], Awaitable[PermissionResult]]


@dataclass
class HookMatcher:
    matcher: str | None = None
    hooks: list[HookCallback] = field(default_factory=list)
    timeout: float | None = None
    on_failure: Literal["continue", "block"] | None = None


@dataclass
class AgentDefinition:
    description: str
    prompt: str
    tools: list[str] | None = None
    disallowedTools: list[str] | None = None
    model: str | None = None
    skills: list[str] | None = None
    memory: str | None = None
    mcpServers: list[Any] | None = None
    initialPrompt: str | None = None
    maxTurns: int | None = None
    background: bool | None = None
    effort: EffortLevel | None = None
    permissionMode: PermissionMode | None = None


@dataclass
class ClaudeAgentOptions:
    tools: list[str] | Json | None = None
    allowed_tools: list[str] = field(default_factory=list)
    system_prompt: str | Json | None = None
    mcp_servers: dict[str, Any] | str | Path = field(default_factory=dict)
    strict_mcp_config: bool = False
    permission_mode: PermissionMode | None = None
    continue_conversation: bool = False
    resume: str | None = None
    session_id: str | None = None
    max_turns: int | None = None
    max_budget_usd: float | None = None
    disallowed_tools: list[str] = field(default_factory=list)
    model: str | None = None
    fallback_model: str | None = None
    betas: list[str] = field(default_factory=list)
    permission_prompt_tool_name: str | None = None
    cwd: str | Path | None = None
    cli_path: str | Path | None = None
    settings: str | None = None
    add_dirs: list[str | Path] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    extra_args: dict[str, str | None] = field(default_factory=dict)
    max_buffer_size: int | None = None
    debug_stderr: Any = None
    stderr: Callable[[str], None] | None = None
    can_use_tool: CanUseTool | None = None
    hooks: dict[str, list[HookMatcher]] | None = None
    user: str | None = None
    include_partial_messages: bool = False
    include_hook_events: bool = False
    forward_subagent_text: bool = False
    verbatim_prompts: bool = False
    wait_for_background_agents: bool = False
    fork_session: bool = False
    resume_session_at: str | None = None
    resume_drops_turn: str | None = None
    agents: dict[str, AgentDefinition] | None = None
    setting_sources: list[SettingSource] | None = None
    skills: list[str] | Literal["all"] | None = None
    sandbox: Json | None = None
    plugins: list[Json] = field(default_factory=list)
    max_thinking_tokens: int | None = None
    thinking: Json | None = None
    effort: EffortLevel | None = None
    output_format: Json | None = None
    enable_file_checkpointing: bool = False
    session_store: Any = None
    session_store_flush: str = "batched"
    load_timeout_ms: int = 60_000
    task_budget: Json | None = None
    client_app: str | None = None
    ask_when_auto_mode_cannot_check: bool = False


#: With what to do instead.
REFUSED = {
    "permission_prompt_tool_name": "Use can_use_tool.",
    "user": "Tools run as this process's user, so start it as that one.",
    "include_hook_events": "Record them in the hooks themselves.",
    "resume_drops_turn": "Use resume_session_at alone.",
    "plugins": "Put their agents and skills in the project's .claude folder, and their servers in mcp_servers.",
    "session_store": "Sessions are in Oarlock's store. To share them, point OARLOCK_STORE at PostgreSQL.",
    "task_budget": "Use max_budget_usd or max_turns.",
}
