"""The agents that Oarlock knows, as a table."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from oarlock.models.config import AcpCommand
from oarlock.runners.contract import Capabilities

_COMMON = ("model", "system_prompt", "append_system_prompt", "output_type", "mcp_servers", "env")
_CLAUDE_OWN = ("auth", "api_key", "base_url", "effort", "fallback_model", "max_turns", "agents")
_CLAUDE_TOOLS = (
    *("Bash", "Read", "Write", "Edit", "NotebookEdit", "Glob", "Grep", "WebFetch", "WebSearch"),
    *("Agent", "Skill", "AskUserQuestion", "TodoWrite", "ToolSearch"),
)
#: What an ACP agent's kinds of call are named here.
ACP_TOOLS = {
    "execute": "Bash",
    "read": "Read",
    "search": "Grep",
    "fetch": "WebFetch",
    **dict.fromkeys(("edit", "delete", "move"), "Edit"),
}


def _can(*options: str, tools: tuple[str, ...], every_call: bool) -> Capabilities:
    # The process watches for silence by itself, as it also hears what is not logged.
    return Capabilities(
        options=(*_COMMON, *options), tools=tools, permissions=every_call, asks=True, local=True, idle_timeout=None
    )


_ACP_NAMES = tuple(dict.fromkeys(ACP_TOOLS.values()))


class Known(NamedTuple):
    """`command` is the program's usual name, and the arguments that start it as a server."""

    title: str
    command: tuple[str, ...]
    #: The command that installs it. Claude Code comes with an extra of ours, whose command depends on the environment.
    install: str
    protocol: Literal["claude", "codex", "acp"] = "acp"
    capabilities: Capabilities = _can(tools=_ACP_NAMES, every_call=False)
    #: The version that the tests run.
    tested: str | None = None
    #: Arguments with which it exits 0 if it is logged in.
    login_check: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    #: Keeps it from the project's own config, unless the session has `trust_project`.
    untrusted_env: Mapping[str, str] = {}


CATALOG = {
    "claude": Known(
        "Claude Code",
        ("claude",),
        "",
        "claude",
        _can(*_CLAUDE_OWN, tools=_CLAUDE_TOOLS, every_call=True),
        "2.1.358",
        ("auth", "status"),
    ),
    "codex": Known(
        "Codex",
        ("codex", "app-server"),
        "npm install -g @openai/codex",
        "codex",
        _can("effort", tools=("Bash", "Edit", "WebSearch"), every_call=True),
        "0.177.3",
        ("login", "status"),
    ),
    "opencode": Known(
        "opencode",
        ("opencode", "acp"),
        "npm install -g opencode-ai",
        capabilities=_can(tools=_ACP_NAMES, every_call=True),
        tested="1.19.5",
        # Our gate judges the folders. The calls of its subagents would not reach that gate.
        env={"OPENCODE_PERMISSION": '{"*": "ask", "external_directory": "allow", "task": "deny"}'},
        untrusted_env={"OPENCODE_DISABLE_PROJECT_CONFIG": "1"},
    ),
    "gemini": Known("Gemini CLI", ("gemini", "--acp"), "npm install -g @google/gemini-cli"),
    "qwen": Known("Qwen Code", ("qwen", "--acp"), "npm install -g @qwen-code/qwen-code"),
    "copilot": Known("GitHub Copilot", ("copilot", "--acp"), "npm install -g @github/copilot"),
    "cline": Known("Cline", ("cline", "--acp"), "npm install -g cline"),
    "goose": Known("Goose", ("goose", "acp"), "see https://github.com/block/goose"),
    "kimi": Known("Kimi CLI", ("kimi", "acp"), "uv tool install kimi-cli"),
    "hermes": Known("Hermes Agent", ("hermes", "acp"), "see https://github.com/NousResearch/hermes-agent"),
    "kiro": Known("Kiro CLI", ("kiro-cli", "acp"), "see https://kiro.dev/cli"),
    "cursor": Known("Cursor", ("cursor-agent", "acp"), "see https://cursor.com/cli"),
    "vibe": Known("Mistral Vibe", ("vibe-acp",), "uv tool install mistral-vibe"),
}


def known_agents(own: Mapping[str, AcpCommand]) -> dict[str, Known]:
    """With the user's own ACP commands, which may take the place of ours."""
    where = "check its command in config.toml"
    return CATALOG | {name: Known(name, (acp.command, *acp.args), where, env=acp.env) for name, acp in own.items()}


def override_variable(name: str) -> str:
    return f"OARLOCK_{re.sub(r'[^A-Z0-9]', '_', name.upper())}_PATH"
