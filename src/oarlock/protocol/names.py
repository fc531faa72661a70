"""The names that people give to things, and what to say of one that is not known."""

import re
from collections.abc import Iterable, Mapping

from oarlock.protocol.errors import ConfigError

COMMANDS = (
    *("run", "chat", "pending", "answer", "resume", "cancel", "logs", "compact", "runners", "acp", "trust", "demo"),
    *("sessions", "agents", "new", "tools", "runs", "memory", "secrets", "models", "cost", "schedules", "completion"),
    *("brief", "skill", "bundle", "doctor", "serve", "token", "mcp", "open", "worker", "store"),
)
#: `oarlock NAME` runs an agent, so no agent may be called what a command is, or will be.
RESERVED = (*COMMANDS, "eval", "help", "version", "config")
#: How a stored secret is named in settings.
SECRET = re.compile(r"\$\{secret:(\w+)\}")
_ONLY_SECRET = re.compile(rf"(Bearer |Basic |token )?{SECRET.pattern}", re.I)


def only_names_secrets(value: str | Mapping[str, str]) -> bool:
    """Such a value can be logged."""
    return all(map(_ONLY_SECRET.fullmatch, [value] if isinstance(value, str) else value.values()))


def suggestion(wrong: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in known}
    if close := get_close_matches(wrong[:200].lower(), by_lower, 1):
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"Choose from: {', '.join(by_lower.values())}." if by_lower else "There are none."


def name_problem(name: object) -> str | None:
    """For the name of an agent, a node or a schedule."""
    if isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        return None
    return f"{name!r:.100} is not a name. Use up to 64 letters A to Z, digits, - and _, and start with a letter."


def split_reference(reference: str) -> tuple[str, int | None]:
    """`name` means an agent's latest version, and `name@3` that one."""
    if not isinstance(reference, str) or not (found := re.fullmatch(r"([^@]*)(?:@([0-9]{1,9}))?", reference)):
        raise ConfigError(f"{reference!r:.100} does not name an agent. Write name, or name@3 for a version.")
    return found[1], None if found[2] is None else int(found[2])


def checked_namespace(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w./:@-]{0,199}", name):
        raise ConfigError(f"{name!r:.100} is not a namespace. Use up to 200 letters, digits and . / : @ - _")
    return name


def check_secret_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
        raise ConfigError("A secret's name is up to 100 letters, digits and _, such as GITHUB_TOKEN.")
