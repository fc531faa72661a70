"""An agent as plain data, and what a session logs about how it was set up."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

PermissionMode = Literal["default", "acceptEdits", "plan", "dontAsk", "bypassPermissions"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]


class AgentSpec(Struct, frozen=True, kw_only=True):
    """Everything about an agent that can be written down. `tools=None` means the built-in tools."""

    runner: str = "native"
    model: str | None = None
    base_url: str | None = None
    effort: Effort | None = None
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    system_prompt: str | None = None
    append_system_prompt: str | None = None
    tools: tuple[str, ...] | None = None
    allowed_tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    permission_mode: PermissionMode = "default"
    max_turns: Annotated[int, Meta(ge=1)] | None = None


class Setup(Struct, frozen=True, kw_only=True):
    """A spec, where it runs, and the names of what a process must bring to go on with it.

    `needs` maps an option that holds code or secrets to the names in it: `{"tools": ["clock"], "api_key": []}`.
    `host` is set when the session works on one machine's files.
    """

    spec: AgentSpec
    cwd: str
    add_dirs: tuple[str, ...] = ()
    host: str | None = None
    needs: dict[str, tuple[str, ...]] = {}
