"""One connection to an MCP server. A task of its own opens and closes it, so any task may use or end it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from typing import Any, TypeVar

from mcp import Client, MCPError, SessionNotFoundError
from mcp_types import CONNECTION_CLOSED, Implementation

from oarlock.protocol.errors import ConfigError, ToolError
from oarlock.protocol.spec import McpServer
from oarlock.tools.child import Stderr
from oarlock.tools.mcp.config import Server, expanded
from oarlock.tools.mcp.transports import transport

T = TypeVar("T")
CLOSE_SECONDS = 5.0


class _Attempt:
    """One life of a connection, on one event loop."""

    def __init__(self, connection: "Connection") -> None:
        self.stderr, self.over = Stderr(), asyncio.Event()
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.client: Client | None = None
        self.failure, self.mode = "the connection was closed", connection.mode
        #: Its process has closed its output.
        self.died = False
        self.task = asyncio.create_task(self._own(connection))

    @property
    def usable(self) -> bool:
        return self.task.get_loop() is asyncio.get_running_loop() and not self.task.done() and not self.over.is_set()

    async def _own(self, connection: "Connection") -> None:
        target = connection.server.target
        try:
            async with AsyncExitStack() as stack:
                if isinstance(target, McpServer):
                    settings = expanded(connection.server, connection.env)
                    target = await transport(settings, connection.cwd, connection.env, self.stderr, self._lost, stack)
                we = Implementation(name="oarlock", version=version("oarlock"))
                client = Client(target, client_info=we, cache=None, mode=self.mode)
                self.client = await stack.enter_async_context(client)
                self.ready.set_result(None)
                await self.over.wait()
        except Exception as error:
            self.failure = _cause(error)

    def _lost(self) -> None:
        self.died = True
        self.over.set()

    def end(self) -> None:
        if not self.over.is_set() and not self.ready.done():
            self.task.cancel()
        self.over.set()

    def explain(self, cause: str) -> str:
        return f"{cause.removesuffix('.')}." + (f" Its last output: {self.stderr}" if str(self.stderr) else "")


class Connection:
    """It connects when it is first used, and again after it was lost."""

    def __init__(self, server: Server, cwd: str, env: Mapping[str, str]) -> None:
        self.server, self.cwd, self.env = server, cwd, env
        self.limits = server.target if isinstance(server.target, McpServer) else McpServer()
        #: How the protocol's version is agreed on.
        self.mode = "auto"
        self._attempts: list[_Attempt] = []

    async def use(self, work: Callable[[Client], Awaitable[T]], seconds: float) -> T:
        """Raises ToolError. Work that the server may have begun is never repeated."""
        attempt, name = await self._connected(), self.server.name
        assert attempt.client
        task = asyncio.ensure_future(work(attempt.client))
        try:
            await asyncio.wait([task, attempt.task], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            finished = task.done()
            task.cancel()
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
        if not finished and attempt.usable:
            raise ToolError(f"The MCP server {name} gave no answer in {seconds:g} s; the call's outcome is unknown.")
        error = task.exception() if finished and not task.cancelled() else None
        if finished and not task.cancelled() and error is None:
            return task.result()
        expired = isinstance(error, SessionNotFoundError)
        if error and attempt.usable and not expired and getattr(error, "code", None) != CONNECTION_CLOSED:
            raise ToolError(f"The MCP server {name} answered with an error: {_cause(error)}")
        attempt.end()
        raise ToolError(attempt.explain(f"The MCP server {name} was lost during the call, whose outcome is unknown"))

    async def _connected(self) -> _Attempt:
        self._attempts = [attempt for attempt in self._attempts if not attempt.task.done()]
        if not self._attempts or not self._attempts[-1].usable:
            self._attempts.append(_Attempt(self))
        attempt, seconds = self._attempts[-1], self.limits.start_timeout
        if not attempt.ready.done():
            await asyncio.wait([attempt.ready, attempt.task], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if not attempt.ready.done() and attempt.died and attempt.mode == "auto":
            # Some older servers exit on any first request but `initialize`, and "auto" begins with another.
            self.mode = "legacy"
            return await self._connected()
        if not attempt.ready.done():
            self.mode = "auto"
            cause = attempt.failure if attempt.task.done() else f"it did not answer in {seconds:g} s"
            attempt.end()
            raise ToolError(attempt.explain(f"The MCP server {self.server.name} could not be started: {cause}"))
        return attempt

    def close_soon(self) -> None:
        """Any thread may call this."""
        for attempt in self._attempts:
            with suppress(RuntimeError):  # The loop has closed.
                attempt.task.get_loop().call_soon_threadsafe(attempt.end)

    async def closed(self) -> None:
        loop = asyncio.get_running_loop()
        if tasks := [attempt.task for attempt in self._attempts if attempt.task.get_loop() is loop]:
            for task in (await asyncio.wait(tasks, timeout=CLOSE_SECONDS))[1]:
                task.cancel()


def _cause(error: Any) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"it answered HTTP {status}"  # The error's own text has the URL, which may hold a key.
    plain = isinstance(error, MCPError | ConfigError | OSError)
    return (str(error) if plain else f"{type(error).__name__}: {error}")[:2000]
