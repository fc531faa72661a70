"""The keyword options of a session, and what can be checked about them before anything is read."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, cast, get_args

import msgspec

from oarlock.models.contract import Model
from oarlock.permissions.decisions import CanUseTool
from oarlock.protocol.errors import ConfigError
from oarlock.protocol.names import checked_namespace, suggestion
from oarlock.protocol.spec import AgentSpec, Auth, Effort, PermissionMode, Permissions, Sandbox, Subagent
from oarlock.runners.contract import Runner
from oarlock.runners.hooks import Hook, HookEvent, HookLike
from oarlock.runners.output import OutputType
from oarlock.runtime.registry import as_tool
from oarlock.tools.contract import Tool
from oarlock.tools.mcp.config import checked_server

StrPath = str | os.PathLike[str]
#: The options whose values may hold `${secret:NAME}`.
NAMING_SECRETS = ("api_key", "headers", "env")
MAX_METADATA_CHARS = 10_000


class Options(TypedDict, total=False):
    """None is the same as leaving an option out: a resumed session keeps what it had."""

    model: str | Model | None
    fallback_model: str | Model | None
    api_key: str | None
    base_url: str | None
    headers: Mapping[str, str] | None
    auth: Auth | None
    effort: Effort | None
    thinking_tokens: int | None
    max_tokens: int | None
    context_window: int | None
    system_prompt: str | None
    append_system_prompt: str | None
    output_type: Any
    tools: Sequence[Tool | Callable[..., Any] | str] | None
    allowed_tools: Sequence[str] | None
    disallowed_tools: Sequence[str] | None
    mcp_servers: Mapping[str, Any] | StrPath | None
    agents: Mapping[str, Subagent | Mapping[str, Any]] | None
    memory: Sequence[str] | None
    permission_mode: PermissionMode | None
    permissions: Permissions | Mapping[str, Sequence[str]] | None
    can_use_tool: CanUseTool | None
    hooks: Mapping[HookEvent, HookLike | Sequence[HookLike]] | Mapping[str, HookLike | Sequence[HookLike]] | None
    sandbox: bool | Sandbox | Mapping[str, Any] | None
    max_turns: int | None
    max_budget_usd: float | None
    max_subagents: int | None
    max_subagent_depth: int | None
    cwd: StrPath | None
    add_dirs: Sequence[StrPath] | None
    env: Mapping[str, str] | None
    metadata: Mapping[str, str] | None
    project_files: bool | None
    trust_project: bool | None
    runner: str | Runner | None


class GivenAgent(NamedTuple):
    """A subagent's definition, which names the code that came with it."""

    definition: Subagent
    tools: tuple[Tool, ...] = ()
    model: Model | None = None


_CHOICES = {"permission_mode": get_args(PermissionMode), "effort": get_args(Effort), "auth": get_args(Auth)}
_TYPES = {field.name: field.type for field in msgspec.structs.fields(AgentSpec)}
_TYPES |= {"trust_project": bool, "permissions": Permissions}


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
            return _tools(name, value)
        case "model" | "fallback_model" if _is_model(value):
            return value
        case "runner" if callable(value):
            return value
        case "can_use_tool":
            if not callable(value):
                raise ConfigError(f"can_use_tool must be a function of (name, input), not {value!r}.")
            return value
        case "env" | "headers":
            return _typed(name, value, dict[str, str])
        case "metadata":
            return _metadata(value)
        case "memory":
            return tuple(dict.fromkeys(map(checked_namespace, _listed(name, value))))
        case "hooks":
            return {event: found for event, given in _mapped(name, value) if (found := _hooks(event, given))}
        case "agents":
            return {_typed(name, agent, str): _agent(agent, given) for agent, given in _mapped(name, value)}
        case "mcp_servers":
            return _servers(value)
        case "sandbox":
            return _sandbox(value)
        case "output_type":
            return OutputType(value)
        case _:
            return _typed(name, value, _TYPES.get(name, str))


def _typed(name: str, value: Any, kind: Any) -> Any:
    value = _fields(value) if isinstance(value, Mapping | msgspec.Struct) else value
    known = getattr(kind, "__struct_fields__", ())
    for key in value if known and isinstance(value, dict) else ():
        if key not in known:
            raise ConfigError(f"Unknown key {key!r} in {name}. {suggestion(str(key), known)}")
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ConfigError(f"Bad value for {name}: {error}.") from None


def _metadata(value: Any) -> dict[str, str]:
    found: dict[str, str] = _typed("metadata", value, dict[str, str])
    if sum(len(key) + len(text) for key, text in found.items()) > MAX_METADATA_CHARS:
        raise ConfigError(f"metadata may have {MAX_METADATA_CHARS:,} characters in all. Keep ids in it, not data.")
    return found


def _fields(value: Mapping[str, Any] | msgspec.Struct) -> dict[str, Any]:
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else dict(value)


def _listed(name: str, value: Any) -> Iterable[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ConfigError(f"{name} must be a list, not {value!r}.")
    return value


def _mapped(name: str, value: Any) -> Iterable[tuple[Any, Any]]:
    if not isinstance(value, Mapping | msgspec.Struct):
        raise ConfigError(f"{name} must be a dict, not {value!r:.200}.")
    return _fields(value).items()


def _folder(name: str, value: Any) -> str:
    if (
        not isinstance(value, str | os.PathLike)
        or "\0" in str(value)
        or not os.path.isdir(path := os.path.expanduser(value))
    ):
        raise ConfigError(f"{name}: {str(value)!r} is not a folder.")
    return str(os.path.realpath(path))


def real_path(path: StrPath) -> str:
    try:
        return os.path.realpath(path)
    except (TypeError, ValueError):
        raise ConfigError(f"{path!r:.100} is not a path.") from None


def _is_model(value: Any) -> bool:
    return not isinstance(value, str | None) and isinstance(value, Model)


def _tools(name: str, value: Any) -> tuple[Tool | str, ...]:
    return tuple(item if isinstance(item, str) else as_tool(item) for item in _listed(name, value))


def _hooks(event: Any, given: Any) -> tuple[Hook, ...]:
    if event not in get_args(HookEvent):
        raise ConfigError(f"Unknown hook {event!r}. {suggestion(str(event), get_args(HookEvent))}")
    hooks = []
    for item in given if isinstance(given, list | tuple) else (given,):
        hook = item if isinstance(item, Hook) else Hook(item)
        if not callable(hook.function):
            raise ConfigError(f"A {event} hook must be a function or a Hook(function, ...), not {item!r:.200}.")
        if not isinstance(hook.timeout, int | float) or not hook.timeout > 0:
            raise ConfigError(f"The timeout of the {event} hook {hook.name} must be a number of seconds above 0.")
        try:
            matcher = None if hook.matcher in (None, "", "*") else re.compile(hook.matcher or "").pattern
        except (re.error, TypeError) as error:
            raise ConfigError(f"The matcher {hook.matcher!r} is not a regular expression: {error}.") from None
        hooks.append(Hook(hook.function, matcher, hook.timeout))
    return tuple(hooks)


def _agent(name: str, given: Any) -> GivenAgent:
    where = f"agents[{name!r}]"
    fields = dict(_mapped(where, given))
    tools = () if fields.get("tools") is None else _tools(f"The tools of {where}", fields["tools"])
    model = fields["model"] if _is_model(fields.get("model")) else None
    fields |= {"tools": [getattr(item, "name", item) for item in tools]} if tools else {}
    fields |= {"model": model.name} if model else {}
    return GivenAgent(_typed(where, fields, Subagent), tuple(t for t in tools if isinstance(t, Tool)), model)


def _servers(value: Any) -> dict[str, Any]:
    source = "mcp_servers"
    if isinstance(value, str | os.PathLike):
        from oarlock.project.files import read_mcp_file

        source, value = os.fspath(value), read_mcp_file(Path(value).expanduser())
    return {name: checked_server(name, given, source) for name, given in _mapped(source, value)}


def _sandbox(value: Any) -> Sandbox | None:
    if isinstance(value, bool):
        return Sandbox() if value else None
    fields = dict(_mapped("sandbox, if it is not True or False,", value))
    folders = [_folder("sandbox write", item) for item in _listed("sandbox write", fields.get("write", ()))]
    return cast(Sandbox, _typed("sandbox", fields | {"write": folders}, Sandbox))
