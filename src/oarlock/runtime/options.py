"""The keyword options of a session, and what can be checked about them before anything is read."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, cast, get_args

import msgspec

from oarlock.models.contract import Model
from oarlock.permissions.decisions import CanUseTool
from oarlock.protocol.errors import ConfigError
from oarlock.protocol.spec import AgentSpec, Effort, PermissionMode
from oarlock.runtime.registry import as_tool
from oarlock.tools.contract import Tool

StrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """None is the same as leaving an option out: a resumed session keeps what it had."""

    model: str | Model | None
    api_key: str | None
    base_url: str | None
    headers: Mapping[str, str] | None
    effort: Effort | None
    max_tokens: int | None
    system_prompt: str | None
    append_system_prompt: str | None
    tools: Sequence[Tool | Callable[..., Any] | str] | None
    allowed_tools: Sequence[str] | None
    disallowed_tools: Sequence[str] | None
    permission_mode: PermissionMode | None
    can_use_tool: CanUseTool | None
    max_turns: int | None
    cwd: StrPath | None
    add_dirs: Sequence[StrPath] | None
    env: Mapping[str, str] | None
    runner: str | None


_CHOICES = {"permission_mode": get_args(PermissionMode), "effort": get_args(Effort), "runner": ("native",)}
_SPEC_TYPES = {field.name: field.type for field in msgspec.structs.fields(AgentSpec)}


def suggestion(wrong: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(wrong.lower(), by_lower, 1)
    return f"Did you mean {by_lower[close[0]]!r}?" if close else f"Choose from: {', '.join(by_lower.values())}."


def checked_options(given: Mapping[str, Any]) -> Options:
    """The options that were given, with paths made absolute and functions made tools."""
    options = {}
    for name, value in given.items():
        if name not in Options.__annotations__:
            raise ConfigError(f"Unknown option {name!r}. {suggestion(name, Options.__annotations__)}")
        if value is not None:
            options[name] = _checked(name, value)
    return cast(Options, options)


def _checked(name: str, value: Any) -> Any:
    if name in _CHOICES and value not in _CHOICES[name]:
        raise ConfigError(f"Unknown {name} {value!r}. {suggestion(str(value), _CHOICES[name])}")
    match name:
        case "cwd":
            return _folder(name, value)
        case "add_dirs":
            return tuple(_folder(name, item) for item in _listed(name, value))
        case "tools":
            return tuple(item if isinstance(item, str) else as_tool(item) for item in _listed(name, value))
        case "model" if not isinstance(value, str) and isinstance(value, Model):
            return value
        case "can_use_tool":
            if not callable(value):
                raise ConfigError(f"can_use_tool must be a function of (name, input), not {value!r}.")
            return value
        case "env" | "headers":
            return _typed(name, dict(value) if isinstance(value, Mapping) else value, dict[str, str])
        case _:
            return _typed(name, value, _SPEC_TYPES.get(name, str))


def _typed(name: str, value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ConfigError(f"Bad value for {name}: {error}.") from None


def _listed(name: str, value: Any) -> Iterable[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ConfigError(f"{name} must be a list, not {value!r}.")
    return value


def _folder(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.path.isdir(path := os.path.expanduser(value)):
        raise ConfigError(f"{name}: {str(value)!r} is not a folder.")
    return str(os.path.realpath(path))
