"""The package's permission rules: how they may be written, and which of them the runtime is given."""

import logging
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from oarlock import ConfigError
from oarlock.compat.claude_agent_sdk.errors import CLIConnectionError
from oarlock.permissions.rules import Rule
from oarlock.runtime.rulebook import renamed

FOR_THE_USER = ("AskUserQuestion", "ExitPlanMode")
logger = logging.getLogger("oarlock")


def server_name(name: str) -> str:
    """As it stands in the names of its tools."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def tool_in(rule: str) -> str:
    return rule.partition("(")[0]


def read(given: Iterable[str] | str, effect: str) -> list[str]:
    """One text may hold several, with commas or spaces between. Only a server's tools are allowed by a wildcard."""
    rules = []
    for text in [given] if isinstance(given, str) else given:
        depth, start = 0, 0
        for at, character in enumerate(f"{text} "):
            depth += {"(": 1, ")": -1}.get(character, 0)
            if (depth <= 0 and (character == "," or character.isspace())) or at == len(text):
                rules += [renamed(text[start:at]).removesuffix("(*)")] * (at > start)
                start = at + 1
    # It would pass for a rule about a tool that is not there, and guard nothing.
    for rule in (rule for rule in rules if effect != "allow" and not rule.isprintable()):
        try:
            Rule(rule, "deny", "the options or settings", ("/",))
        except ConfigError as error:
            raise CLIConnectionError(str(error)) from None
    wild = [rule for rule in rules if "*" in tool_in(rule) and not re.match(r"mcp__[^*]+?__", rule)]
    return [rule for rule in rules if effect != "allow" or rule not in wild]


def is_named(rules: list[str], tool: str, subject: str) -> bool:
    """By a rule for the whole tool or its server, or for exactly this subject."""
    return any(
        fnmatchcase(tool, rule)
        or rule == f"{tool}({subject})"
        or (tool in ("Agent", "Skill") and fnmatchcase(f"{tool}({subject})", rule.replace(":*)", "*)")))
        or (rule.startswith("mcp__") and tool.startswith(f"{rule}__"))
        for rule in rules
    )


def known(rules: Iterable[str], tools: Collection[str], servers: Collection[str]) -> list[str]:
    """The package passes over a rule for what is not there, and the runtime would refuse it."""

    def exists(rule: str) -> bool:
        tool = tool_in(rule)
        served = tool.startswith("mcp__") and any(fnmatchcase(name, tool.split("__")[1]) for name in servers)
        return served or any(is_named([tool], name, "") for name in tools)

    return [rule for rule in rules if exists(rule) and not rule.startswith(("Agent(", "Skill("))]


def with_patterns(allowed: Iterable[str], cwd: str) -> list[str]:
    """Bare names are matched call by call, as they may be taken back in the middle of a turn."""
    kept = []
    for rule in (rule for rule in allowed if "(" in rule and not rule.startswith("mcp__")):
        try:
            Rule(rule, "allow", "allowed_tools", (cwd,))
            kept.append(rule)
        except ConfigError as error:
            logger.warning("%s It is left out.", error)
    return kept
