"""`oarlock trust`."""

from typing import Annotated

import typer

from oarlock import Runtime
from oarlock.cli.command import StoreFlag, execute
from oarlock.cli.terminal import say


def trust(
    folder: Annotated[str, typer.Argument(help="A folder of the project.")] = ".",
    revoke: Annotated[bool, typer.Option("--revoke", help="Stop trusting it.")] = False,
    store: StoreFlag = None,
) -> None:
    """Let a project's own files allow tools and start MCP servers."""

    async def body(rt: Runtime) -> None:
        say(f"{await rt.trust(folder, not revoke)} is {'no longer' if revoke else 'now'} trusted.")

    execute(store, body)
