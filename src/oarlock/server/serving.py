"""Serving the API with uvicorn until a signal comes, and draining then."""

import asyncio
import errno
import ipaddress
import resource
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn

from oarlock.protocol.errors import ConfigError
from oarlock.runtime.runtime import Runtime

#: After the drain, for the responses that are still being sent.
CLOSE_SECONDS = 2
#: Longer than a client's or a proxy's own, or it would send on a connection that is just being closed.
KEEP_ALIVE_SECONDS = 75
MAX_OPEN_FILES = 65_536


def listen(host: str, port: int, *, loopback_only: bool) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE))
        if loopback_only and not ipaddress.ip_address(address[0]).is_loopback:
            raise ConfigError(
                f"--no-auth is for loopback only, and on {host} anyone who can reach it could run commands."
            )
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise ConfigError(
                f"Port {port} on {host} is in use. Stop what has it, or choose another with --port."
            ) from None
        raise ConfigError(
            f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', None) or error}."
        ) from None


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


async def serve(rt: Runtime, app: Any, listener: socket.socket, drain: float) -> None:
    """It goes on answering while runs drain, so that their clients get the results. A second signal cuts that short."""
    with suppress(ValueError, OSError):  # Each stream and each model call holds a socket.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=CLOSE_SECONDS,
    )
    server, signals = _Server(config), asyncio.Queue[None]()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    serving = asyncio.create_task(server.serve([listener]))
    await _until_signal(serving, signals)
    await _until_signal(draining := asyncio.create_task(rt.stop(drain)), signals)
    draining.cancel()
    await asyncio.wait([draining])
    server.should_exit = True
    await serving


async def _until_signal(work: asyncio.Task[None], signals: asyncio.Queue[None]) -> None:
    signalled = asyncio.create_task(signals.get())
    await asyncio.wait([work, signalled], return_when=asyncio.FIRST_COMPLETED)
    signalled.cancel()
