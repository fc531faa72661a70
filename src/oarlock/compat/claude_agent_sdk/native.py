"""A conversation's settings as the runtime's options. What cannot be honoured raises, and names itself."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from oarlock import base_tools
from oarlock.compat.claude_agent_sdk import rules
from oarlock.compat.claude_agent_sdk.errors import UnsupportedError
from oarlock.compat.claude_agent_sdk.messages import Json
from oarlock.compat.claude_agent_sdk.options import AgentDefinition
from oarlock.compat.claude_agent_sdk.settings import Settings, read_text, refuse
from oarlock.compat.claude_agent_sdk.tools import SdkServer, ServerTool

_TIERS = {"sonnet": "default", "opus": "reasoning", "haiku": "fast", "inherit": None}
#: Each loosens the sandbox or tunes its reports, so without it commands are confined no less.
_SANDBOX_EXTRAS = {"failIfUnavailable", "allowUnsandboxedCommands", "ignoreViolations", "enableWeakerNestedSandbox"}


def native_options(settings: Settings) -> Json:
    """Every option, with None for a default, as a resumed session must not keep what it had."""
    given, model = settings.given, _model(settings.model)
    in_process = {name: s["instance"] for name, s in settings.servers.items() if s.get("type") == "sdk"}
    others = {name: in_process.get(name, config) for name, config in settings.servers.items()}
    others = {name: server for name, server in others.items() if not isinstance(server, SdkServer)}
    own = [ServerTool(name, item) for name, server in in_process.items() if name not in others for item in server.tools]
    names = [*(item.name for item in base_tools()), *(item.name for item in own)]

    known = partial(rules.known, tools=names, servers=others)
    tools = [*_builtins(settings), *own]
    offered = [str(getattr(item, "name", item)) for item in tools]
    offered = [name for name in offered if not rules.is_named(settings.rules["deny"], name, "")]
    agents = {name: _agent(name, agent, known, offered) for name, agent in (given.agents or {}).items()}
    return {
        "model": model,
        "fallback_model": _model(given.fallback_model),
        **_endpoint(settings, model),
        **_prompt(settings),
        "effort": given.effort,
        "thinking_tokens": _thinking(settings),
        "output_type": _output(settings),
        "tools": tools,
        "allowed_tools": None,
        "disallowed_tools": known(settings.rules["deny"]),
        "permissions": {
            "allow": rules.with_patterns(known(settings.rules["allow"]), settings.cwd),
            "ask": known(settings.rules["ask"]),
        },
        # The other modes are applied call by call, as they may change in the middle of a turn.
        "permission_mode": "plan" if settings.mode == "plan" else "default",
        "mcp_servers": others or None,
        "agents": agents or None,
        "sandbox": _confinement(settings),
        "max_turns": given.max_turns or None,
        "cwd": settings.cwd,
        "add_dirs": list(settings.folders),
        "project_files": "project" in settings.sources,
    }


def _builtins(settings: Settings) -> list[str]:
    chosen, usual = settings.given.tools, [item.name for item in base_tools()]
    if isinstance(chosen, dict) and chosen.get("preset") != "claude_code":
        raise UnsupportedError(f"the tools {chosen!r}")
    wanted = usual if chosen is None or isinstance(chosen, dict) else rules.read(chosen, "deny")
    refuse((name for name in wanted if name not in usual and not name.startswith("mcp__")), "tools")
    wanted = [*wanted, "Skill"] if settings.given.skills else wanted
    left_out = [
        *(() if settings.given.can_use_tool else rules.FOR_THE_USER),
        *["Skill"] * (settings.given.skills == []),
    ]
    return [name for name in usual if name in wanted and name not in left_out]


def _endpoint(settings: Settings, model: str | None) -> Json:
    """The keys in `env` are for the model, and commands do not get them."""
    provider, colon, _ = (model or "").partition(":")
    prefix = provider.partition("-")[0].upper() if colon or provider.startswith("gpt-") else "ANTHROPIC"
    prefix, env = prefix.replace("GPT", "OPENAI"), dict(settings.env)
    token = env.pop("ANTHROPIC_AUTH_TOKEN", os.getenv("ANTHROPIC_AUTH_TOKEN")) if prefix == "ANTHROPIC" else None
    headers = {"authorization": f"Bearer {token}"} if token else {}
    headers |= {"anthropic-beta": ",".join(settings.given.betas)} if settings.given.betas else {}
    for line in env.pop("ANTHROPIC_CUSTOM_HEADERS", "").splitlines():
        headers[line.partition(":")[0].strip()] = line.partition(":")[2].strip()
    most = env.get("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "")
    return {
        "api_key": env.pop(f"{prefix}_API_KEY", None) or token or None,
        "base_url": env.pop(f"{prefix}_BASE_URL", None) or None,
        "headers": headers or None,
        "max_tokens": int(most) if most.isdecimal() else None,
        "env": {name: value for name, value in env.items() if name != "ANTHROPIC_API_KEY"} or None,
    }


def _prompt(settings: Settings) -> Json:
    text: str | None
    match given := settings.given.system_prompt:
        case None | str():
            text, added = given or "", None
        case {"type": "preset", "preset": "claude_code"}:
            text, added = None, given.get("append")
        case {"type": "custom", "prompt": str(prompt)}:
            text, added = prompt, None
        case {"type": "file", "path": path}:
            text, added = read_text(Path(settings.cwd, path), "system_prompt"), None
        case _:
            raise UnsupportedError(f"the system_prompt {given!r:.200}")
    return {"system_prompt": text, "append_system_prompt": added}


def _thinking(settings: Settings) -> int | None:
    match settings.given.thinking:
        case None:
            return settings.given.max_thinking_tokens
        case {"type": "adaptive"}:
            return None
        case {"type": "disabled"}:
            return 0
        case {"type": "enabled", "budget_tokens": int(budget)}:
            return budget
    raise UnsupportedError(f"the thinking {settings.given.thinking!r:.200}")


def _output(settings: Settings) -> Json | None:
    match settings.given.output_format:
        case None:
            return None
        case {"type": "json_schema", "schema": dict(schema)}:
            return schema
    raise UnsupportedError(f"the output_format {settings.given.output_format!r:.200}")


def _confinement(settings: Settings) -> Json | None:
    if not settings.sandbox.get("enabled"):
        return None
    given, files = settings.sandbox, settings.sandbox.get("filesystem", {})
    known = {"enabled", "autoAllowBashIfSandboxed", "network", "filesystem", *_SANDBOX_EXTRAS}
    refuse((key for key, value in given.items() if value and key not in known), "sandbox")
    refuse((key for key, value in given.get("network", {}).items() if value), "sandbox network")
    refuse((key for key, value in files.items() if value and key != "allowWrite"), "sandbox filesystem")
    return {"write": [Path(settings.cwd, os.path.expanduser(folder)) for folder in files.get("allowWrite", ())]}


def _model(name: str | None) -> str | None:
    name = name and name.removesuffix("[1m]")
    return _TIERS.get(name or "inherit", name)


def _agent(name: str, agent: AgentDefinition, known: Callable[[list[str]], list[str]], offered: list[str]) -> Json:
    others = ("skills", "memory", "mcpServers", "initialPrompt", "background", "permissionMode")
    refuse((field for field in others if getattr(agent, field)), f"the agent {name}")
    # As in the package, a pattern after a tool's name does not narrow it here.
    named = [rules.tool_in(rule) for rule in rules.read(agent.tools or (), "deny")]
    there = [tool for tool in known(named) if tool in offered or tool.startswith("mcp__")]
    return {
        "description": agent.description,
        "prompt": agent.prompt,
        "tools": None if agent.tools is None or "*" in named else there,
        "disallowed_tools": known(rules.read(agent.disallowedTools or (), "deny")),
        "model": _model(agent.model),
        "effort": agent.effort,
        "max_turns": agent.maxTurns,
    }
