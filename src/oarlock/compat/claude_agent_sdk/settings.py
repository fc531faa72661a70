"""What a conversation goes by: the package's options, checked and joined with its settings files."""

import json
import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import get_args

import msgspec

from oarlock.compat.claude_agent_sdk import rules
from oarlock.compat.claude_agent_sdk.errors import CanUseToolShadowedWarning, CLIConnectionError, UnsupportedError
from oarlock.compat.claude_agent_sdk.messages import Json
from oarlock.compat.claude_agent_sdk.options import REFUSED, ClaudeAgentOptions, SettingSource

_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
#: These change nothing that a program sees, but for the first.
_FLAGS = ("replay-user-messages", "debug-to-stderr", "debug", "verbose")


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
    """`rules`, `mode`, `model` and `folders` may change while the conversation lasts."""

    def __init__(self, options: ClaudeAgentOptions) -> None:
        self.given = options
        for name, advice in REFUSED.items():
            if getattr(options, name):
                raise UnsupportedError(f"the option {name}", advice)
        refuse(options.extra_args.keys() - set(_FLAGS), "extra_args")
        self.cwd = os.path.realpath(options.cwd or ".")
        if not os.path.isdir(self.cwd):
            raise CLIConnectionError(f"The working directory {options.cwd} does not exist.")
        self.sources = get_args(SettingSource) if options.setting_sources is None else options.setting_sources
        refuse(set(self.sources) - set(get_args(SettingSource)), "setting_sources")
        own = self._own_settings()
        lists = [_lists(own, "settings"), *self._files()]
        self.env = {**own.get("env", {}), **options.env}
        refuse((name for name in _CLOUDS if self.env.get(name, os.environ.get(name)) not in (None, "", "0")), "env")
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
        self._warn_if_shadowed()

    def _warn_if_shadowed(self) -> None:
        """Someone who passes `can_use_tool` may believe that it sees every call."""
        allowed = rules.read(self.given.allowed_tools, "allow") + ["Skill"] * (self.given.skills == "all")
        whole = dict.fromkeys(rule for rule in allowed if "(" not in rule)
        if self.given.permission_mode == "bypassPermissions":
            unseen = "the calls that bypassPermissions approves"
        else:
            unseen = f"{', '.join(whole)}, which the options approve" if whole else ""
        if self.given.can_use_tool and unseen:
            text = f"can_use_tool is not asked about {unseen}. A PreToolUse hook sees every call."
            warnings.warn(text, CanUseToolShadowedWarning, stacklevel=2)

    def _own_settings(self) -> Json:
        text = (self.given.settings or "{}").strip()
        own = _read(text, "settings") if text.startswith("{") else _read(Path(self.cwd, text), "settings")
        refuse(own.keys() - {"$schema", "permissions", "env", "model", "sandbox"}, "settings")
        if not all(isinstance(own.get(key, {}), dict) for key in ("permissions", "env", "sandbox")):
            raise CLIConnectionError("settings: `permissions`, `env` and `sandbox` must be objects.")
        refuse(own.get("permissions", {}).keys() - set(_Lists.__struct_fields__), "the permissions of settings")
        return own

    def _files(self) -> Iterator[_Lists]:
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


def checked_mode(mode: str) -> str:
    if mode not in ("default", "acceptEdits", "plan", "bypassPermissions", "dontAsk"):
        raise UnsupportedError(f"the permission_mode {mode!r:.50}", "Decide in can_use_tool.")
    return mode


def refuse(names: Iterable[str], where: str) -> None:
    if found := sorted(names):
        raise UnsupportedError(f"{', '.join(found)} in {where}")


def read_text(path: Path, option: str) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise CLIConnectionError(f"{option}: cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def _read(source: str | Path, option: str) -> Json:
    try:
        if isinstance(found := json.loads(source if isinstance(source, str) else read_text(source, option)), dict):
            return found
        raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        where = f" {source}" if isinstance(source, Path) else ""
        raise CLIConnectionError(f"{option}: cannot read{where}: {error}.") from None
