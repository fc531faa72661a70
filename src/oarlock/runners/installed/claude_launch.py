"""Claude Code's command line and environment for a session."""

import os
from pathlib import Path

from oarlock.protocol.codec import encode, well_formed
from oarlock.protocol.errors import ConfigError
from oarlock.runners.contract import Agent
from oarlock.runners.installed import settings
from oarlock.runners.installed.catalog import Known

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
#: By `auth`: the variables that would take its place.
_RIVALS = {"api": (_KEYS[1], _TOKEN, *_CLOUDS), "subscription": (*_KEYS, *_CLOUDS)}
#: Oarlock keeps the mode, and a run has nothing that goes on after its end.
_NOT_OFFERED = ("EnterPlanMode", "ExitPlanMode", "ScheduleWakeup", "Workflow", "Monitor")
_FOREGROUND = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "CLAUDE_CODE_DISABLE_CRON": "1"}


def launch(agent: Agent, known: Known, folder: Path) -> tuple[list[str], dict[str, str]]:
    """What is long or secret goes in files."""

    def file(name: str, text: str) -> str:
        (folder / name).write_text(well_formed(text), "utf-8")
        return str(folder / name)

    setup, spec = agent.setup, agent.setup.spec
    if setup.needs.get("agents"):
        raise ConfigError("Claude Code cannot honour agents with Python tools or model objects.")
    # Its project settings can run hooks. Without them it reads no CLAUDE.md either, so it gets ours.
    trusted = settings.loads_project(agent)
    sources = ["user"] * (spec.auth in (None, "inherit")) + ["project", "local"] * trusted
    servers = {
        name: {"command": s.command, "args": s.args, "env": s.env}
        if s.command
        else {"type": "sse" if s.type == "sse" else "http", "url": s.url, "headers": s.headers}
        for name, s in settings.servers_of(agent).items()
    }
    # So that its searches leave those files out.
    guards = (r for r in agent.policy.rules if r.tool in ("Read", "Grep") and r.effect == "deny" and r.specifier)
    unread = [f"Read({pattern}{below})" for r in guards for pattern in r.absolute_patterns() for below in ("", "/**")]
    withheld = [*_NOT_OFFERED, *(name for name in known.capabilities.tools if not agent.offers(name))]
    extra = settings.additions(agent, with_instructions=not trusted)
    flags = {
        "output-format": "stream-json",
        "input-format": "stream-json",
        "permission-prompt-tool": "stdio",
        "permission-mode": "default",
        "setting-sources": ",".join(sources),
        "settings": file("settings.json", encode({"permissions": {"deny": unread}}).decode()),
        "mcp-config": file("mcp.json", encode({"mcpServers": servers}).decode()),
        "tools": None if spec.allowed_tools is None else ",".join(filter(agent.offers, known.capabilities.tools)),
        "disallowedTools": ",".join(withheld),
        "system-prompt-file": None if spec.system_prompt is None else file("system.md", spec.system_prompt),
        "append-system-prompt-file": file("append.md", extra) if extra else None,
        "model": spec.model,
        "fallback-model": spec.fallback_model,
        "effort": spec.effort,
        "max-turns": spec.max_turns,
    }
    argv = ["--verbose", "--include-partial-messages", "--strict-mcp-config"]
    argv += [f"--{name}={value}" for name, value in flags.items() if value is not None]
    argv += [f"--add-dir={path}" for path in setup.add_dirs]
    # It runs this file before each command.
    secret = " ".join(name for name in (*_KEYS, _TOKEN) if name not in agent.env)
    return argv, _environment(agent, known) | {"CLAUDE_ENV_FILE": file("env.sh", f"unset {secret}\n")}


def _environment(agent: Agent, known: Known) -> dict[str, str]:
    spec, key = agent.setup.spec, agent.options.get("api_key")
    env = settings.environment(agent, known, (*_KEYS, _TOKEN)) | _FOREGROUND
    env |= {name: value for name, value in ((_KEYS[0], key), ("ANTHROPIC_BASE_URL", spec.base_url)) if value}
    if key and spec.auth == "subscription":
        raise ConfigError("api_key has no effect with auth='subscription'.")
    if spec.auth == "api" and not env.get(_KEYS[0]):
        raise ConfigError(f"auth is 'api', so give Claude Code a key: set {_KEYS[0]}, or pass api_key.")
    dropped = (*_RIVALS.get("api" if key else spec.auth or "", ()), "CLAUDECODE")
    return {name: value for name, value in env.items() if name not in dropped} | {"PWD": os.fspath(agent.setup.cwd)}
