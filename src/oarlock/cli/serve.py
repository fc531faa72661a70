"""`oarlock serve`, `open`, `token` and `mcp`."""

import asyncio
import os
import re
import socket
from collections.abc import Callable, Coroutine, Mapping
from typing import Annotated, Any
from urllib.parse import quote

from typer import Argument, Option

from oarlock import Runtime, create_app
from oarlock.cli.command import (
    DRAIN,
    Body,
    DrainFlag,
    LocalStoreFlag,
    RetentionFlag,
    StoreFlag,
    execute,
    execute_here,
    server_in,
    show_log,
)
from oarlock.cli.flags import Text, Texts
from oarlock.cli.terminal import say
from oarlock.runtime import token as tokens
from oarlock.store import location
from oarlock.tools.threads import in_thread

LOOPBACK, PORT, MAX_ACTIVE_RUNS = "127.0.0.1", 2137, 1000
PortFlag = Annotated[int, Option(min=0, max=65535, help="The server's port. With 0, any that is free.")]
_VIEWS = {"run": "runs", "ses": "chat", "req": "inbox"}


async def _serve(
    rt: Runtime,
    host: str,
    port: int,
    drain: float,
    access: Mapping[str, Any],
    then: Callable[[str], Coroutine[Any, Any, None]] | None = None,
) -> None:
    from oarlock.server import serving

    no_auth = access.get("token") is False
    # The port first, so that a second server takes up no runs before it fails.
    with serving.listen(host, port, loopback_only=no_auth) as listener:
        app = create_app(rt, **access)
        await rt.info()
        show_log("oarlock", "uvicorn")
        address, number = listener.getsockname()[:2]
        url = f"http://{f'[{address}]' if ':' in address else address}:{number}"
        advice = "Any program on this machine can use it." if no_auth else "`oarlock token` prints its token."
        say(f"Serving on {url} . {'Ctrl-C stops it.' if then else advice}")
        await rt.start()
        jobs = [serving.serve(rt, app, listener, drain), *([then(url)] if then else [])]
        await asyncio.gather(*jobs)


def _as_server(store: str | None, body: Body, worker: bool, **settings: Any) -> None:
    """Where there is a queue, its runs go there, and it is one of those that take from it."""
    shared = location.is_postgres(store or os.environ.get("OARLOCK_STORE"))
    execute_here(store, body, timers=True, worker=worker, detach=shared or not worker, **settings)


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = LOOPBACK,
    port: PortFlag = PORT,
    no_auth: Annotated[bool, Option("--no-auth", help="Ask for no token. On loopback only.")] = False,
    allow_host: Annotated[
        Texts, Option(metavar="NAME", help="A name that it is reached by, as through a proxy.")
    ] = None,
    allow_origin: Annotated[Texts, Option(metavar="URL", help="A site whose pages may call it, with CORS.")] = None,
    max_active_runs: Annotated[int, Option(help="The most runs at once. Others are queued.")] = MAX_ACTIVE_RUNS,
    webhook: Annotated[Text, Option(metavar="URL", help="Is told of new requests and finished runs.")] = None,
    worker: Annotated[bool, Option(help="With --no-worker it hosts no run, and leaves them all to workers.")] = True,
    retention_days: RetentionFlag = None,
    drain: DrainFlag = DRAIN,
    store: LocalStoreFlag = None,
) -> None:
    """Serve the web page and the HTTP API. It also fires schedules, and continues the runs that lost their process."""

    async def body(rt: Runtime) -> None:
        access = {"token": not no_auth, "hosts": allow_host or (), "origins": allow_origin or ()}
        await _serve(rt, host, port, drain, access)

    _as_server(store, body, worker, retention_days=retention_days, webhook=webhook, max_active_runs=max_active_runs)


def _running_on(port: int) -> str | None:
    with socket.socket() as probe:
        return f"http://{LOOPBACK}:{port}" if port and probe.connect_ex((LOOPBACK, port)) == 0 else None


def open_(
    id: Annotated[str, Argument(metavar="[WHAT]", help="A run, a session, a request or an agent to show.")] = "",
    port: PortFlag = PORT,
    browser: Annotated[bool, Option(help="With --no-browser, it only prints the link.")] = True,
    store: StoreFlag = None,
) -> None:
    """Open the web page, signed in. If no server is on the port, this becomes one, until Ctrl-C."""
    view = f"/{_VIEWS.get(id[:3]) if re.fullmatch(r'(run|ses|req)_[0-9a-f]+', id) else 'agents'}/{quote(id)}"

    async def show(url: str) -> None:
        import webbrowser

        from oarlock.client.transport import Transport
        from oarlock.protocol.api import Ticket

        http = Transport(url, None, 0)
        try:
            ticket = (await http.send("POST", "/tickets", Ticket)).ticket
        finally:
            await http.close()
        link = f"{http.url}/#{view if id else '/inbox'}?ticket={ticket}"
        say("This link signs in one browser, within five minutes:")
        say(link, err=False)
        if browser and not await in_thread(webbrowser.open, link):
            say("No browser could be started here. Paste the link into one.", "yellow")

    # With a store of its own to serve, a port that is in use is an error.
    if url := server_in(store) or (store is None and _running_on(port)):
        execute_here("memory", lambda rt: show(url))
    _as_server(store, lambda rt: _serve(rt, LOOPBACK, port, DRAIN, {}, show), True, max_active_runs=MAX_ACTIVE_RUNS)


def token(new: Annotated[bool, Option("--new", help="Replace it. The old one stops working at once.")] = False) -> None:
    """Print the token that the HTTP API asks for."""

    async def body(rt: Runtime) -> None:
        say(tokens.current(location.home(), new=new), err=False)

    execute_here("memory", body)


def mcp(
    agents: Annotated[list[str] | None, Argument(help="Only these agents.")] = None, store: StoreFlag = None
) -> None:
    """Offer the saved agents as the tools of an MCP server, on stdin and stdout."""

    async def body(rt: Runtime) -> None:
        from oarlock.server.mcp import serve

        await serve(rt, agents or [])

    execute(store, body)
