"""What the package lets run unasked, beyond what the runtime's own rules do."""

import os
import re

from oarlock import HookInput
from oarlock.compat.claude_agent_sdk.errors import UnsupportedError
from oarlock.compat.claude_agent_sdk.options import PermissionRuleValue, PermissionUpdate
from oarlock.compat.claude_agent_sdk.rules import is_named
from oarlock.compat.claude_agent_sdk.settings import Settings, checked_mode
from oarlock.permissions.rules import EDITORS, READERS, within

#: With plain words only: short flags, and paths that are then checked.
_WORDS = r"((?: +(?:-[a-zA-Z0-9]+|[\w.][\w./-]*|/[\w./-]*))*)"
_LOOKING = re.compile(rf"(?:ls|pwd|echo|cat|head|tail|wc|git status){_WORDS}")
_MAKING = re.compile(rf"(?:mkdir|touch){_WORDS}")


def _inside(settings: Settings, path: str) -> bool:
    return any(within(os.path.realpath(path), folder) for folder in (settings.cwd, *settings.folders))


def runs_unasked(settings: Settings, call: HookInput, place: str) -> bool:
    """For a call that only the mode would ask about. `place` is the folder that a command starts in."""
    mode, sandbox = settings.mode, settings.sandbox
    if mode == "bypassPermissions" or is_named(settings.rules["allow"], call.tool, call.target):
        return True
    if call.tool in EDITORS:
        return mode == "acceptEdits" and _inside(settings, call.target)
    if call.tool != "Bash":
        return call.tool in READERS and _inside(settings, call.target)
    if sandbox.get("enabled") and sandbox.get("autoAllowBashIfSandboxed", True):
        return True
    plain = _LOOKING.fullmatch(call.target) or (mode == "acceptEdits" and _MAKING.fullmatch(call.target))
    words = [word for word in plain[1].split() if not word.startswith("-")] if plain else []
    return bool(plain) and all(_inside(settings, os.path.join(place, word)) for word in (".", *words))


def suggestions(call: HookInput) -> list[PermissionUpdate]:
    if call.tool in EDITORS:
        return [PermissionUpdate("setMode", mode="acceptEdits", destination="session")]
    rule = PermissionRuleValue(call.tool, call.target if call.tool == "Bash" else None)
    narrow = call.tool == "Bash" or call.tool.startswith("mcp__")
    return [PermissionUpdate("addRules", [rule], "allow", destination="session")] * narrow


def apply(settings: Settings, update: PermissionUpdate) -> None:
    """For the rest of the conversation, whatever its destination."""
    rules = [f"{r.tool_name}({r.rule_content})" if r.rule_content else r.tool_name for r in update.rules or ()]
    folders = [os.path.realpath(os.path.join(settings.cwd, folder)) for folder in update.directories or ()]
    listed = settings.rules[update.behavior or "allow"]
    match update.type:
        case "setMode":
            settings.mode = checked_mode(update.mode or "default")
        case "addRules":
            listed += rules
        case "replaceRules":
            listed[:] = rules
        case "removeRules":
            listed[:] = [rule for rule in listed if rule not in rules]
        case "addDirectories":
            settings.folders += folders
        case "removeDirectories":
            settings.folders = [folder for folder in settings.folders if folder not in folders]
        case _:
            raise UnsupportedError(f"the permission update {update.type!r}")
