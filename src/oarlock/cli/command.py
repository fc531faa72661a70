"""What every command shares: the common flags, a runtime, and errors as one line and an exit code."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, Any, NoReturn, cast

import typer
from typer.core import TyperGroup

from oarlock import ConfigError, MissingCodeError, OarlockError, Runtime, connect
from oarlock.cli.terminal import say
from oarlock.protocol.errors import needing
from oarlock.runtime.services import tracing_wanted

FAILED, USAGE, WAITING, INTERRUPTED = 1, 2, 3, 130
DRAIN = 10.0

StoreFlag = Annotated[
    str | None,
    typer.Option(
        "--store",
        "--url",
        metavar="URL",
        help="sqlite:///PATH, postgresql://... or memory; or a server's URL. Default: OARLOCK_URL, or OARLOCK_STORE.",
    ),
]
LocalStoreFlag = Annotated[
    str | None,
    typer.Option("--store", metavar="URL", help="sqlite:///PATH, postgresql://... or memory. Default: OARLOCK_STORE."),
]
RetentionFlag = Annotated[float | None, typer.Option(help="Delete sessions that have been idle for so long.")]
DrainFlag = Annotated[float, typer.Option(min=0, help="Seconds that runs get to finish when it is stopped.")]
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


Body = Callable[[Runtime], Awaitable[int | None]]


def server_in(store: str | None) -> str | None:
    """The server that a command is to call, if any."""
    if store is None:
        return os.environ.get("OARLOCK_URL", "").strip() or None
    return store if store.lower().startswith(("http:", "https:")) else None


def execute(store: str | None, body: Body, *, detach: bool = False) -> NoReturn:
    url = server_in(store)
    _exit_after(lambda: cast(Runtime, connect(url)) if url else Runtime(store, detach=detach), body)


def execute_here(store: str | None, body: Body, **settings: Any) -> NoReturn:
    """For what only this process can do. The body starts the timers, if there are any."""
    _exit_after(lambda: Runtime(store, **settings), body)


def _exit_after(runtime: Callable[[], Runtime], body: Body) -> NoReturn:
    async def main() -> int:
        if tracing_wanted(None):
            _export_spans()
        async with AsyncExitStack() as stack:
            stack.push_async_exit(rt := runtime())
            return await body(rt) or 0

    for name in ("procrastinate", "psycopg"):  # An outage is said once, by the store.
        logging.getLogger(name).addHandler(logging.NullHandler())
    try:
        code = asyncio.run(main())
    except OarlockError as error:
        say(f"error: {error}", "red")
        code = USAGE if isinstance(error, ConfigError) and not isinstance(error, MissingCodeError) else FAILED
    except KeyboardInterrupt:
        code = INTERRUPTED
    raise typer.Exit(code)


def stop_signal() -> asyncio.Event:
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    return stopped


def write_new(file: str, data: bytes, mode: int = 0o666) -> None:
    try:
        Path(file).touch(mode, exist_ok=False)
        Path(file).write_bytes(data)
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None


class _Said(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record), "yellow" if record.levelno > logging.INFO else "dim")


def show_log(*loggers: str, level: int = logging.WARNING) -> None:
    for name in loggers:
        logging.getLogger(name).addHandler(_Said(level))
        logging.getLogger(name).setLevel(level)


def _export_spans() -> None:
    """In a library that is the app's to set up. Here it goes by OpenTelemetry's own variables."""
    with needing("otel", "Tracing"):
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        from opentelemetry.sdk.resources import Resource

        named = "OTEL_SERVICE_NAME" in os.environ or "service.name" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
        provider = TracerProvider(resource=Resource.create({} if named else {"service.name": "oarlock"}))
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
