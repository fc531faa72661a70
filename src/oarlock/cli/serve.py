"""`oarlock serve`, `token` and `mcp`."""

from typing import Annotated

from typer import Argument, Option

from oarlock import Runtime, create_app
from oarlock.cli.command import (
    DrainFlag,
    LocalStoreFlag,
    RetentionFlag,
    StoreFlag,
    execute,
    execute_here,
    show_warnings,
)
from oarlock.cli.flags import Text, Texts
from oarlock.cli.terminal import say
from oarlock.runtime import token as tokens
from oarlock.store import location


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="With 0, any that is free.")] = 2137,
    no_auth: Annotated[bool, Option("--no-auth", help="Ask for no token. On loopback only.")] = False,
    allow_host: Annotated[
        Texts, Option(metavar="NAME", help="A name that it is reached by, as through a proxy.")
    ] = None,
    allow_origin: Annotated[Texts, Option(metavar="URL", help="A site whose pages may call it, with CORS.")] = None,
    max_active_runs: Annotated[int, Option(help="Further runs are queued.")] = 1000,
    webhook: Annotated[Text, Option(metavar="URL", help="Is told of new requests and finished runs.")] = None,
    retention_days: RetentionFlag = None,
    drain: DrainFlag = 10.0,
    store: LocalStoreFlag = None,
) -> None:
    """Serve the HTTP API. It also fires schedules, and continues the runs that lost their process."""

    async def body(rt: Runtime) -> None:
        from oarlock.server import serving

        # The port first, so that a second server takes up no runs before it fails.
        with serving.listen(host, port, loopback_only=no_auth) as listener:
            app = create_app(rt, token=not no_auth, hosts=allow_host or (), origins=allow_origin or ())
            await rt.info()
            show_warnings("oarlock", "uvicorn")
            address, number = listener.getsockname()[:2]
            access = "Any program on this machine can use it." if no_auth else "`oarlock token` prints its token."
            say(f"Serving on http://{f'[{address}]' if ':' in address else address}:{number} . {access}")
            await rt.start()
            await serving.serve(rt, app, listener, drain)

    execute_here(
        store, body, timers=True, retention_days=retention_days, webhook=webhook, max_active_runs=max_active_runs
    )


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
