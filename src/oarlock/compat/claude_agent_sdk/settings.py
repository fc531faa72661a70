"""The package's options as the runtime's. What cannot be honoured raises, and names itself."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import get_args

import msgspec

from oarlock import base_tools
from oarlock.compat.claude_agent_sdk import rules
from oarlock.compat.claude_agent_sdk.errors import CLIConnectionError, UnsupportedError
from oarlock.compat.claude_agent_sdk.messages import Json
from oarlock.compat.claude_agent_sdk.options import REFUSED, AgentDefinition, ClaudeAgentOptions, SettingSource
from oarlock.compat.claude_agent_sdk.tools import SdkServer, ServerTool

_TIERS = {"sonnet": "default", "opus": "reasoning", "haiku": "fast", "inherit": None}
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
#: These change nothing that a program sees, but for the first.
_FLAGS = ("replay-user-messages", "debug-to-stderr", "debug", "verbose")
_ASKING = ("AskUserQuestion", "ExitPlanMode")
#: Each loosens the sandbox or tunes its reports, so without it commands are confined no less.
_SANDBOX_EXTRAS = {"failIfUnavailable", "allowUnsandboxedCommands", "ignoreViolations", "enableWeakerNestedSandbox"}


logger = logging.getLogger("oarlock")


class _Lists(msgspec.Struct):
    allow: list[str] = []
    ask: list[str] = []
    deny: list[str] = []
    defaultMode: str | None = None
    additionalDirectories: list[str] = []


def _lists(file: Json, source: str) -> _Lists:
    try:
        return msgspec.convert(file.get("permissions") or {}, _Lists)
    except msgspec.ValidationError as error:
        raise CLIConnectionError(f"Cannot use the permissions in {source}: {error}.") from None


class Settings:
    """What a conversation goes by. `rules`, `mode`, `model` and `folders` may change while it lasts."""

    def __init__(self, options: ClaudeAgentOptions) -> None:
        self.given = options
        for name, advice in REFUSED.items():
            if getattr(options, name):
                raise UnsupportedError(f"the option {name}", advice)
        _refuse(options.extra_args.keys() - set(_FLAGS), "extra_args")
        self.cwd = os.path.realpath(options.cwd or ".")
        if not os.path.isdir(self.cwd):
            raise CLIConnectionError(f"The working directory {options.cwd} does not exist.")
        self.sources = get_args(SettingSource) if options.setting_sources is None else options.setting_sources
        _refuse(set(self.sources) - set(get_args(SettingSource)), "setting_sources")
        own = self._own_settings()
        lists = [_lists(own, "settings"), *self._files()]
        self.env = {**own.get("env", {}), **options.env}
        _refuse((name for name in _CLOUDS if self.env.get(name, os.environ.get(name)) not in (None, "", "0")), "env")
        self.model = options.model or own.get("model") or self.env.get("ANTHROPIC_MODEL", os.getenv("ANTHROPIC_MODEL"))
        self.mode = checked_mode(
            options.permission_mode or next(filter(None, (f.defaultMode for f in lists)), "default")
        )
        added = [*options.add_dirs, *lists[0].additionalDirectories]
        self.folders = [os.path.realpath(Path(self.cwd, os.path.expanduser(folder))) for folder in added]
        first = {"allow": options.allowed_tools, "ask": [], "deny": options.disallowed_tools}
        self.rules = {
            effect: [
                rule for each in (given, *(getattr(f, effect) for f in lists)) for rule in rules.read(each, effect)
            ]
            for effect, given in first.items()
        }
        self.sandbox = {**own.get("sandbox", {}), **{k: v for k, v in (options.sandbox or {}).items() if v is not None}}
        self.servers = self._servers()

    def _own_settings(self) -> Json:
        text = (self.given.settings or "{}").strip()
        own = _read(text, "settings") if text.startswith("{") else _read(Path(self.cwd, text), "settings")
        _refuse(own.keys() - {"$schema", "permissions", "env", "model", "sandbox"}, "settings")
        if not all(isinstance(own.get(key, {}), dict) for key in ("permissions", "env", "sandbox")):
            raise CLIConnectionError("settings: `permissions`, `env` and `sandbox` must be objects.")
        _refuse(own.get("permissions", {}).keys() - set(_Lists.__struct_fields__), "the permissions of settings")
        return own

    def _files(self) -> Iterator["_Lists"]:
        """Nearest first. Of a project's own, only what restricts: the runtime takes the rest once it is trusted."""
        user = Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude", "settings.json").expanduser()
        project = Path(self.cwd, ".claude")
        for source, path in (
            ("local", project / "settings.local.json"),
            ("project", project / "settings.json"),
            ("user", user),
        ):
            if source not in self.sources or not path.exists():
                continue
            lists = _lists(file := _read(path, "setting_sources"), str(path))
            if file.get("hooks"):
                logger.warning("The hooks in %s are not run. Pass them as `hooks`.", path)
            mode = lists.defaultMode if lists.defaultMode in ("plan", "dontAsk") else None
            if source == "user":
                yield msgspec.structs.replace(lists, defaultMode=None) if lists.defaultMode == "auto" else lists
            else:
                yield _Lists(defaultMode=mode) if "project" in self.sources else _Lists([], lists.ask, lists.deny, mode)

    def _servers(self) -> Json:
        if not isinstance(given := self.given.mcp_servers, dict):
            source = given if str(given).lstrip().startswith("{") else Path(self.cwd, given)
            given = _read(source, "mcp_servers").get("mcpServers", {})
        return {rules.server_name(name): config for name, config in given.items()}

    def native(self) -> Json:
        """Every option, with None for a default, as a resumed session must not keep what it had."""
        given, model = self.given, _model(self.model)
        in_process = {name: s["instance"] for name, s in self.servers.items() if s.get("type") == "sdk"}
        others = {name: in_process.get(name, config) for name, config in self.servers.items()}
        others = {name: server for name, server in others.items() if not isinstance(server, SdkServer)}
        own = [
            ServerTool(name, item) for name, server in in_process.items() if name not in others for item in server.tools
        ]
        names = [*(item.name for item in base_tools()), *(item.name for item in own)]

        known = partial(rules.known, tools=names, servers=others)
        tools = [*self._builtins(), *own]
        offered = [str(getattr(item, "name", item)) for item in tools]
        offered = [name for name in offered if not rules.is_named(self.rules["deny"], name, "")]
        agents = {name: _agent(name, agent, known, offered) for name, agent in (given.agents or {}).items()}
        return {
            "model": model,
            "fallback_model": _model(given.fallback_model),
            **self._endpoint(model),
            **self._prompt(),
            "effort": given.effort,
            "thinking_tokens": self._thinking(),
            "output_type": self._output(),
            "tools": tools,
            "allowed_tools": None,
            "disallowed_tools": known(self.rules["deny"]),
            "permissions": {
                "allow": rules.with_patterns(known(self.rules["allow"]), self.cwd),
                "ask": known(self.rules["ask"]),
            },
            # The other modes are applied call by call, as they may change in the middle of a turn.
            "permission_mode": "plan" if self.mode == "plan" else "default",
            "mcp_servers": others or None,
            "agents": agents or None,
            "sandbox": self._confinement(),
            "max_turns": given.max_turns or None,
            "cwd": self.cwd,
            "add_dirs": self.folders,
            "project_files": "project" in self.sources,
        }

    def _builtins(self) -> list[str]:
        chosen, usual = self.given.tools, [item.name for item in base_tools()]
        if isinstance(chosen, dict) and chosen.get("preset") != "claude_code":
            raise UnsupportedError(f"the tools {chosen!r}")
        wanted = usual if chosen is None or isinstance(chosen, dict) else rules.read(chosen, "deny")
        _refuse((name for name in wanted if name not in usual and not name.startswith("mcp__")), "tools")
        wanted = [*wanted, "Skill"] if self.given.skills else wanted
        left_out = [*(() if self.given.can_use_tool else _ASKING), *["Skill"] * (self.given.skills == [])]
        return [name for name in usual if name in wanted and name not in left_out]

    def _endpoint(self, model: str | None) -> Json:
        """The keys in `env` are for the model, and commands do not get them."""
        provider, colon, _ = (model or "").partition(":")
        prefix = provider.partition("-")[0].upper() if colon or provider.startswith("gpt-") else "ANTHROPIC"
        prefix, env = prefix.replace("GPT", "OPENAI"), dict(self.env)
        token = env.pop("ANTHROPIC_AUTH_TOKEN", os.getenv("ANTHROPIC_AUTH_TOKEN")) if prefix == "ANTHROPIC" else None
        headers = {"authorization": f"Bearer {token}"} if token else {}
        headers |= {"anthropic-beta": ",".join(self.given.betas)} if self.given.betas else {}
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

    def _prompt(self) -> Json:
        text: str | None
        match given := self.given.system_prompt:
            case None | str():
                text, added = given or "", None
            case {"type": "preset", "preset": "claude_code"}:
                text, added = None, given.get("append")
            case {"type": "custom", "prompt": str(prompt)}:
                text, added = prompt, None
            case {"type": "file", "path": path}:
                text, added = _text(Path(self.cwd, path), "system_prompt"), None
            case _:
                raise UnsupportedError(f"the system_prompt {given!r:.200}")
        return {"system_prompt": text, "append_system_prompt": added}

    def _thinking(self) -> int | None:
        match self.given.thinking:
            case None:
                return self.given.max_thinking_tokens
            case {"type": "adaptive"}:
                return None
            case {"type": "disabled"}:
                return 0
            case {"type": "enabled", "budget_tokens": int(budget)}:
                return budget
        raise UnsupportedError(f"the thinking {self.given.thinking!r:.200}")

    def _output(self) -> Json | None:
        match self.given.output_format:
            case None:
                return None
            case {"type": "json_schema", "schema": dict(schema)}:
                return schema
        raise UnsupportedError(f"the output_format {self.given.output_format!r:.200}")

    def _confinement(self) -> Json | None:
        if not self.sandbox.get("enabled"):
            return None
        given, files = self.sandbox, self.sandbox.get("filesystem", {})
        known = {"enabled", "autoAllowBashIfSandboxed", "network", "filesystem", *_SANDBOX_EXTRAS}
        _refuse((key for key, value in given.items() if value and key not in known), "sandbox")
        _refuse((key for key, value in given.get("network", {}).items() if value), "sandbox network")
        _refuse((key for key, value in files.items() if value and key != "allowWrite"), "sandbox filesystem")
        return {"write": [Path(self.cwd, os.path.expanduser(folder)) for folder in files.get("allowWrite", ())]}


def checked_mode(mode: str) -> str:
    if mode not in ("default", "acceptEdits", "plan", "bypassPermissions", "dontAsk"):
        raise UnsupportedError(f"the permission_mode {mode!r:.50}", "Decide in can_use_tool.")
    return mode


def _model(name: str | None) -> str | None:
    name = name and name.removesuffix("[1m]")
    return _TIERS.get(name or "inherit", name)


def _agent(name: str, agent: AgentDefinition, known: Callable[[list[str]], list[str]], offered: list[str]) -> Json:
    others = ("skills", "memory", "mcpServers", "initialPrompt", "background", "permissionMode")
    _refuse((field for field in others if getattr(agent, field)), f"the agent {name}")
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


def _refuse(names: Iterable[str], where: str) -> None:
    if found := sorted(names):
        raise UnsupportedError(f"{', '.join(found)} in {where}")


def _text(path: Path, option: str) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise CLIConnectionError(f"{option}: cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def _read(source: str | Path, option: str) -> Json:
    try:
        if isinstance(found := json.loads(source if isinstance(source, str) else _text(source, option)), dict):
            return found
        raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        where = f" {source}" if isinstance(source, Path) else ""
        raise CLIConnectionError(f"{option}: cannot read{where}: {error}.") from None
