"""One pool of HTTP connections for each event loop."""

import asyncio
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import ClientSession

CONNECT_SECONDS = 30


class ConnectionPool:
    def __init__(self) -> None:
        self._open: dict[asyncio.AbstractEventLoop, tuple[ClientSession, AsyncGenerator[ClientSession, None]]] = {}

    async def session(self) -> "ClientSession":
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            keeper = self._keep(loop)
            self._open[loop] = await anext(keeper), keeper
        return self._open[loop][0]

    async def close(self) -> None:
        if entry := self._open.get(asyncio.get_running_loop()):
            await entry[1].aclose()

    async def _keep(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator["ClientSession", None]:
        """A loop finalises its async generators as it shuts down, which closes a pool that nobody closed."""
        import aiohttp

        connector, jar = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS)  # Each user bounds the rest.
        async with aiohttp.ClientSession(connector=connector, cookie_jar=jar, timeout=timeout) as session:
            try:
                yield session
            finally:
                del self._open[loop]
