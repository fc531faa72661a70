"""What every command shares: the common flags, a runtime, and errors as one line and an exit code."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, NoReturn

import typer

from oarlock import ConfigError, MissingCodeError, OarlockError, Runtime
from oarlock.cli.terminal import say

FAILED, USAGE, WAITING, INTERRUPTED = 1, 2, 3, 130

StoreFlag = Annotated[
    str | None, typer.Option("--store", metavar="URL", help="sqlite:///PATH or memory. Default: OARLOCK_STORE.")
]
McpFlag = Annotated[str | None, typer.Option("--mcp-config", metavar="FILE", help="MCP servers, as in .mcp.json.")]
LimitFlag = Annotated[int | None, typer.Option("--limit", metavar="N", help="The most to list.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON: for a run, one event a line.")]


def execute(store: str | None, body: Callable[[Runtime], Awaitable[int]]) -> NoReturn:
    async def main() -> int:
        async with Runtime(store) as rt:
            return await body(rt)

    try:
        code = asyncio.run(main())
    except OarlockError as error:
        say(f"error: {error}", "red")
        code = USAGE if isinstance(error, ConfigError) and not isinstance(error, MissingCodeError) else FAILED
    except KeyboardInterrupt:
        code = INTERRUPTED
    raise typer.Exit(code)
