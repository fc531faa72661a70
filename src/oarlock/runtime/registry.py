"""The tools that a runtime knows by name, and where each came from."""

import builtins
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from oarlock.protocol.errors import ConfigError
from oarlock.protocol.records import ToolInfo, ToolSource
from oarlock.runners.callbacks import describe
from oarlock.tools.builtin import BUILTINS, base_tools
from oarlock.tools.builtin.clock import CurrentTime
from oarlock.tools.contract import Tool
from oarlock.tools.function import tool
from oarlock.tools.mcp.config import checked_server

ENTRY_POINTS = "oarlock.tools"
MEMORY_TOOLS = ("MemoryRead", "MemoryWrite", "MemorySearch", "MemoryDelete")
#: Offered once an earlier call has left something for them.
SPARE_TOOLS = ("ReadOutput", "BashOutput", "KillShell")

Found = tuple[ToolInfo, Tool | None]


def as_tool(item: Tool | Callable[..., Any]) -> Tool:
    if isinstance(item, Tool):
        return item
    if not callable(item):
        raise ConfigError(f"{item!r} is not a tool. Pass a function, a @tool or a tool's name.")
    return tool(item)


class ToolRegistry:
    """The tools that sessions can name. Files and entry points are loaded only for a name that nothing else has."""

    def __init__(self, home: Path) -> None:
        self.folder, self.mcp_file = home / "tools", home / "mcp.json"
        self._registered: dict[str, Tool] = {}
        self._loaded: list[Found] | None = None
        self._loaded_at: object = None

    @cached_property
    def _builtin(self) -> dict[str, Tool]:
        return {item.name: item for item in (*base_tools(), CurrentTime())}

    def register(self, item: Tool | Callable[..., Any]) -> Tool:
        """Let sessions name this tool, and let this runtime continue the sessions that use it."""
        made = as_tool(item)
        if self._is_taken(made.name):
            raise ConfigError(f"{made.name} is the name of a built-in tool. Register yours under another.")
        self._registered[made.name] = made
        return made

    def get(self, name: str) -> Tool | None:
        found = self._registered.get(name) or self._builtin.get(name)
        return found or next((item for info, item in self._others() if info.name == name and item), None)

    async def list(self) -> builtins.list[ToolInfo]:
        """Every tool and configured MCP server. It loads the files anew, and starts no server."""
        self._loaded = None
        found = [_info(item, "builtin", "oarlock") for item in self._builtin.values()]
        found += [_info(item, "registered", _module_of(item)) for item in self._registered.values()]
        found += [info for info, _ in self._others()]
        origin = str(self.mcp_file)
        try:
            servers = self._server_settings()
        except ConfigError as error:
            return [*found, ToolInfo(self.mcp_file.name, "mcp", origin, error=str(error))]
        for name, settings in servers.items():
            try:
                server: Any = checked_server(name, settings, origin)
                found.append(ToolInfo(f"mcp__{name}", "mcp", origin, f"The MCP server {server.command or name}."))
            except ConfigError as error:
                found.append(ToolInfo(f"mcp__{name}", "mcp", origin, error=str(error)))
        return found

    def server(self, name: str) -> Any:
        """The settings of a configured MCP server, if there is one of that name."""
        settings = self._server_settings()
        return checked_server(name, settings[name], str(self.mcp_file)) if name in settings else None

    def _server_settings(self) -> dict[str, Any]:
        from oarlock.project.files import read_mcp_file

        return read_mcp_file(self.mcp_file) if self.mcp_file.exists() else {}

    def names(self) -> builtins.list[str]:
        """Without loading anything."""
        return [*self._builtin, *self._registered, *(info.name for info, item in self._loaded or () if item)]

    def broken(self) -> str:
        """For the error about a tool that is not known: it may be in one of these."""
        return "".join(f" {info.origin} is broken: {info.error}" for info, _ in self._others() if info.error)

    def usual_names(self) -> tuple[str, ...]:
        return tuple(BUILTINS)

    def is_builtin(self, item: Tool) -> bool:
        return type(item) is type(self._builtin.get(item.name))

    def _is_taken(self, name: str) -> bool:
        return name in self._builtin or name in MEMORY_TOOLS

    def _others(self) -> builtins.list[Found]:
        if (stamp := self._stamp()) != self._loaded_at or self._loaded is None:
            self._loaded_at = stamp
            found: list[Found] = []
            origins = dict.fromkeys(self._registered, "a registered function")
            for source, name, origin, load in self._sources():
                try:
                    tools = _tools_in(load(), name)
                except (Exception, SystemExit) as error:
                    found.append((ToolInfo(name, source, origin, error=describe(error)), None))
                    continue
                for item in tools:
                    if other := "a built-in tool" if self._is_taken(item.name) else origins.get(item.name):
                        found.append(
                            (ToolInfo(item.name, source, origin, error=f"The name is taken by {other}."), None)
                        )
                    else:
                        origins[item.name] = origin
                        found.append((_info(item, source, origin), item))
            self._loaded = found
        return self._loaded

    def _stamp(self) -> object:
        with suppress(OSError):
            return {path: path.stat().st_mtime_ns for path in self.folder.glob("[!_.]*.py") if path.exists()}
        return None

    def _sources(self) -> Iterator[tuple[ToolSource, str, str, Callable[[], object]]]:
        from importlib.metadata import entry_points

        for path in sorted(self.folder.glob("[!_.]*.py")):
            yield "file", path.stem, str(path), partial(_executed, path)
        for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name):
            yield "entry_point", entry.name, entry.value, entry.load


def _executed(path: Path) -> ModuleType:
    """Under a name of its own, so that a file called json.py hides nothing."""
    module = ModuleType(f"oarlock_tools_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _tools_in(loaded: Any, name: str) -> list[Tool]:
    if isinstance(loaded, ModuleType):
        tools = {id(item): item for item in vars(loaded).values() if isinstance(item, Tool)}
        if not tools:
            raise ConfigError("It has no tools. Put @tool on a function.")
        return list(tools.values())
    if isinstance(loaded, list | tuple):
        return list(map(as_tool, loaded))
    return [loaded if isinstance(loaded, Tool) else tool(loaded, name=name)]


def _module_of(item: Tool) -> str:
    return str(getattr(item, "__module__", ""))


def _info(item: Tool, source: ToolSource, origin: str) -> ToolInfo:
    return ToolInfo(item.name, source, origin, item.spec.description, item.spec.input_schema, item.read_only)
