"""The library's arguments as the API takes them."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oarlock.client.transport import Transport
from oarlock.protocol.api import InlineFile, RunOptions
from oarlock.protocol.errors import ConfigError
from oarlock.protocol.records import RuntimeInfo
from oarlock.protocol.spec import AgentSpec, McpServer
from oarlock.runtime.options import Options, StrPath, checked_options
from oarlock.runtime.prompt import Attachments, Prompt
from oarlock.store import location

_OF_FOLDERS = ("cwd", "add_dirs", "sandbox")


class Wire:
    """On the server's own host, paths mean what they do here. Elsewhere they are the server's, and go as they are."""

    def __init__(self, http: Transport) -> None:
        self.http = http
        self._same_host: bool | None = None
        self._unawaited: set[asyncio.Task[Any]] = set()

    def later(self, task: asyncio.Task[Any]) -> None:
        """Keep a request that nobody waits for, until it is done."""
        self._unawaited.add(task)
        task.add_done_callback(self._unawaited.discard)
        task.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def close(self) -> None:
        await asyncio.gather(*self._unawaited, return_exceptions=True)
        await self.http.close()

    async def is_same_host(self) -> bool:
        if self._same_host is None:
            info = await self.http.get("/info", RuntimeInfo)
            self._same_host = info.host_id == location.host_id()
        return self._same_host

    async def path(self, path: StrPath) -> str:
        return os.path.abspath(os.path.expanduser(path)) if await self.is_same_host() else os.fspath(path)

    async def options(self, given: Mapping[str, Any], *, new: bool = False) -> dict[str, Any]:
        """A `new` session starts in this process's folder, as it would in a Runtime."""
        same_host = await self.is_same_host()
        options = as_data(given, check_folders=same_host)
        return {"cwd": os.getcwd()} | options if new and same_host else options

    async def input(self, text: str, attachments: Attachments, cwd: StrPath | None) -> dict[str, Any]:
        """Attachments are read here."""
        folder = Path(cwd or ".").expanduser() if await self.is_same_host() else Path()
        files = await Prompt(text, attachments).files(str(folder))
        return {"input": text, "attachments": [InlineFile(name=file.name, data=file.data) for file in files]}


def as_data(given: Mapping[str, Any], *, check_folders: bool) -> dict[str, Any]:
    """Raises ConfigError for an option that is code."""
    unchecked = {name: value for name, value in given.items() if name in _OF_FOLDERS and not check_folders}
    options: dict[str, Any] = {**checked_options({name: given[name] for name in given.keys() - unchecked.keys()})}
    for name, value in list(options.items()):
        if name == "output_type":
            options["output_schema"] = options.pop(name).schema
        elif name == "sandbox":
            options[name] = value or False
        elif name == "agents" and not any(agent.tools or agent.model for agent in value.values()):
            options[name] = {key: agent.definition for key, agent in value.items()}
        elif name not in RunOptions.__struct_fields__ or _is_code(name, value):
            raise ConfigError(f"{name} holds code, which cannot go to a server. Register it there, and name it.")
    for name, value in unchecked.items():
        if value is not None:
            options[name] = (
                value if name == "sandbox" else os.fspath(value) if name == "cwd" else [*map(os.fspath, value)]
            )
    return options


def _is_code(name: str, value: Any) -> bool:
    if name in ("model", "fallback_model", "runner", "tools"):
        return not all(isinstance(item, str) for item in (value if name == "tools" else [value]))
    return name == "agents" or (name == "mcp_servers" and not all(isinstance(s, McpServer) for s in value.values()))


def typing_of(given: Mapping[str, Any]) -> Options:
    """What this side needs to give a result's output the caller's type."""
    return checked_options({"output_type": given.get("output_type")})


def fields_of(agent: Any) -> Any:
    """A reference stays one, and so does a saved version."""
    if not isinstance(agent, AgentSpec):
        return dict(agent) if isinstance(agent, Mapping) else agent
    from oarlock.project.agent_files import to_fields

    return to_fields(agent) | {"version": agent.version}
