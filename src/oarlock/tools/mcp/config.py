"""An MCP server's settings: checked, told apart from what may not be logged, and filled in from the environment."""

import os
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import msgspec

from oarlock.protocol.errors import ConfigError
from oarlock.protocol.spec import McpServer

_VARIABLE = re.compile(r"\$\{((?:secret:)?\w+)(?::-([^}]*))?\}")
_ONLY_VARIABLE = re.compile(r"(Bearer |Basic |token )?\$\{(secret:)?\w+\}", re.I)
_SECRET_NAME = re.compile("auth|key|token|secret|password|credential", re.I)
_TOKEN = re.compile(r"[A-Za-z0-9]{24,}")


class Server(NamedTuple):
    """`target` is the settings, or a server object. One that a project's files name is `guarded`."""

    name: str
    target: Any
    guarded: bool = False
    #: The stored secrets that the settings name, each under `secret:NAME`.
    secrets: Mapping[str, str] = {}


def checked_server(name: str, given: Any, source: str) -> Any:
    problem = None
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name) or "__" in name:
        problem = "a name is made of letters, digits, `.`, `-` and single `_`"
    elif any(kind.__module__.startswith("mcp.server") for kind in type(given).__mro__):
        return given
    else:
        try:
            server = msgspec.convert(msgspec.to_builtins(given, enc_hook=_path), McpServer)
        except (msgspec.ValidationError, TypeError) as error:
            problem = str(error)
        else:
            problem = _problem(server)
    if problem:
        raise ConfigError(f"Bad MCP server {name!r} in {source}: {problem}.")
    return server


def _path(value: Any) -> str:
    if not hasattr(value, "__fspath__"):
        raise TypeError(f"{type(value).__name__} is neither settings nor an MCPServer")
    return str(value)


def _problem(server: McpServer) -> str | None:
    if bool(server.command) == bool(server.url):
        return "give it either a `command` or a `url`"
    if server.command and (server.headers or server.type not in (None, "stdio")):
        return "one with a `command` is of type stdio, and takes no `headers`"
    if server.url and (server.args or server.env or server.cwd or server.type == "stdio"):
        return "one with a `url` is of type http or sse, and takes no `args`, `env` or `cwd`"
    if server.url and not server.url.startswith(("http://", "https://", "${")):
        return "its `url` must start with http:// or https://"
    return None


def can_be_logged(target: Any) -> bool:
    """Not an object, nor settings with a literal value that could be a secret."""
    if not isinstance(target, McpServer):
        return False
    values = (*target.env.values(), *target.headers.values())
    in_urls = re.search(r"://\S*[@?]", " ".join((target.url or "", *target.args)))
    return all(map(_ONLY_VARIABLE.fullmatch, values)) and not in_urls and not _keys_in_arguments(target)


def literal_secrets(values: Mapping[str, str]) -> list[str]:
    """The names of the variables or headers that seem to hold a secret as it is."""
    return [
        name
        for name, text in values.items()
        if "${" not in text and len(text) > 5 and (_SECRET_NAME.search(name) or re.search(r"://\S*:\S*@", text))
    ]


def holds_a_secret(server: McpServer) -> bool:
    in_urls = re.search(r"://[^\s/]*:[^\s/$]+@", " ".join((server.url or "", *server.args)))
    in_query = literal_secrets(dict(parse_qsl((server.url or "").partition("?")[2])))
    return bool(literal_secrets(server.env | server.headers) or in_urls or in_query or _keys_in_arguments(server))


def _keys_in_arguments(server: McpServer) -> list[str]:
    """What follows a flag or a name such as --api-key, and whatever looks like a token. A path is neither."""
    words = ["", *("" if re.match(r"([\w-]+=)?[/~.]", word) else word for word in server.args), server.url or ""]
    found = [key for word in words for key in _TOKEN.findall(word) if re.search(r"\d", key)]
    for before, word in pairwise(words):
        named = re.fullmatch(r"([\w-]+)[=:](?!//)(.*)", word)
        name, value = named.groups() if named else (before if before.startswith("-") else "", word)
        if _SECRET_NAME.search(name) and value and "${" not in value:
            found.append(value.split(" ")[-1])
    return found


def expanded(server: Server, env: Mapping[str, str]) -> McpServer:
    environ = {**os.environ, **env, **server.secrets}

    def value(found: re.Match[str]) -> str:
        if (text := environ.get(found[1]) or found[2]) is None:
            kind, _, name = found[1].rpartition(":")
            raise ConfigError(f"it needs the {kind or 'variable'} {name}, which is not set")
        return text

    def filled(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: filled(part) for key, part in item.items()}
        if isinstance(item, tuple):
            return tuple(map(filled, item))
        return _VARIABLE.sub(value, item) if isinstance(item, str) else item

    return McpServer(**filled(msgspec.structs.asdict(server.target)))


def secrets_in(target: Any, environ: Mapping[str, str]) -> list[str]:
    if not isinstance(target, McpServer):
        return []
    named = _VARIABLE.findall(msgspec.json.encode(target).decode())
    values = {**target.env, **target.headers, **{name: environ.get(name, "") for name, _ in named}}
    found = [text.split(" ")[-1] for name, text in values.items() if _SECRET_NAME.search(name) and "${" not in text]
    return found + _keys_in_arguments(target)
