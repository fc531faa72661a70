"""What a session keeps running between its runs: MCP servers, background commands and an installed agent."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.runners.contract import Closable
from oarlock.tools.mcp.config import Server
from oarlock.tools.threads import HOLD_SECONDS, in_thread

if TYPE_CHECKING:
    from oarlock.tools.mcp.connection import Connection


class Resources:
    def __init__(self) -> None:
        self.holders = 0
        self.jobs: dict[str, Any] = {}
        self.kept: dict[str, Closable] = {}
        self.connections: dict[str, Connection] = {}
        self._retired: list[Connection] = []

    def connect(self, servers: Sequence[Server], cwd: str, env: Mapping[str, str]) -> list["Connection"]:
        """A connection whose settings are unchanged is kept, and with it the server's state."""
        from oarlock.tools.mcp.connection import Connection

        for name, connection in list(self.connections.items()):
            if connection.server not in servers or connection.cwd != cwd:
                connection.close_soon()
                self._retired.append(self.connections.pop(name))
        return [self.connections.setdefault(server.name, Connection(server, cwd, env)) for server in servers]

    def close_soon(self) -> None:
        """Any thread may call this."""
        for job in self.jobs.values():
            job.ask_to_stop()
        for connection in (*self.connections.values(), *self.kept.values()):
            connection.close_soon()

    async def closed(self) -> None:
        waits = [
            connection.closed() for connection in (*self.connections.values(), *self._retired, *self.kept.values())
        ]
        waits += [in_thread(job.wait, HOLD_SECONDS) for job in self.jobs.values() if job.ending is None]
        if waits:
            await asyncio.gather(*waits)


class ResourcePool:
    """A session's resources last while a handle on it is open or a run of it is hosted."""

    def __init__(self) -> None:
        self._held: dict[str, Resources] = {}
        self._lock = threading.RLock()

    def hold(self, session_id: str) -> Resources:
        with self._lock:
            resources = self._held.get(session_id) or self._held.setdefault(session_id, Resources())
            resources.holders += 1
            return resources

    def release(self, session_id: str) -> Resources | None:
        """Returns them if that was their last holder, and they are closing."""
        with self._lock:
            if (resources := self._held.get(session_id)) is None:
                return None
            resources.holders -= 1
            if resources.holders:
                return None
            del self._held[session_id]
        resources.close_soon()
        return resources

    async def close(self) -> None:
        held, self._held = list(self._held.values()), {}
        for resources in held:
            resources.close_soon()
        for resources in held:
            await resources.closed()
