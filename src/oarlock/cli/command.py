"""What every command shares: the common flags, a runtime, and errors as one line and an exit code."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from oarlock import ConfigError, MissingCodeError, OarlockError, Runtime
from oarlock.cli.terminal import say

FAILED, USAGE, WAITING, INTERRUPTED = 1, 2, 3, 130

StoreFlag = Annotated[
    str | None, typer.Option("--store", metavar="URL", help="sqlite:///PATH or memory. Default: OARLOCK_STORE.")
]
McpFlag = Annotated[str | None, typer.Option("--mcp-config", metavar="FILE", help="MCP servers, as in .mcp.json.")]
LimitFlag = Annotated[int | None, typer.Option("--limit", metavar="N", help="The most to list.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON: for a run, one event a line.")]


class _ListsByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = not ctx.resilient_parsing and (not args or (args[0].startswith("-") and args[0] != "--help"))
        return super().parse_args(ctx, ["list", *args] if lists else args)


def group(help: str) -> typer.Typer:
    """Commands under one word, which by itself lists."""
    return typer.Typer(help=help, cls=_ListsByDefault, rich_markup_mode=None)


def execute(store: str | None, body: Callable[[Runtime], Awaitable[int | None]], **settings: Any) -> NoReturn:
    async def main() -> int:
        async with Runtime(store, **settings) as rt:
            return await body(rt) or 0

    try:
        code = asyncio.run(main())
    except OarlockError as error:
        say(f"error: {error}", "red")
        code = USAGE if isinstance(error, ConfigError) and not isinstance(error, MissingCodeError) else FAILED
    except KeyboardInterrupt:
        code = INTERRUPTED
    raise typer.Exit(code)


def write_new(file: str, data: bytes, mode: int = 0o666) -> None:
    try:
        Path(file).touch(mode, exist_ok=False)
        Path(file).write_bytes(data)
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None
