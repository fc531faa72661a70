"""`oarlock worker` and `store`."""

import asyncio
import logging
import time
from typing import Annotated

import typer
from typer import Argument, Option

from oarlock import Runtime
from oarlock.cli.command import (
    DRAIN,
    FAILED,
    INTERRUPTED,
    DrainFlag,
    LocalStoreFlag,
    RetentionFlag,
    execute_here,
    show_log,
    stop_signal,
)
from oarlock.cli.terminal import say

app = typer.Typer(help="Work on a whole store.", no_args_is_help=True, rich_markup_mode=None)


def worker(
    once: Annotated[bool, Option("--once", help="Do what is due now, and exit: for cron or another timer.")] = False,
    max_active_runs: Annotated[int, Option(help="The most runs that it hosts at once.")] = 50,
    host_id: Annotated[str | None, Option(help="Whose files it has. Default: OARLOCK_HOST, or the host name.")] = None,
    retention_days: RetentionFlag = None,
    drain: DrainFlag = DRAIN,
    store: LocalStoreFlag = None,
) -> None:
    """Take up detached runs and those that lost their process, fire schedules and enforce deadlines."""

    async def body(rt: Runtime) -> None:
        stopped, info = stop_signal(), await rt.info()
        say(f"Working as {info.host_id}, on up to {max_active_runs} runs at once. Ctrl-C stops it.")
        show_log("oarlock", level=logging.INFO)
        await rt.start()
        await stopped.wait()
        await rt.stop(drain)

    async def one_round(rt: Runtime) -> int:
        show_log("oarlock", level=logging.INFO)
        stopped = asyncio.create_task(stop_signal().wait())
        working = asyncio.create_task(rt.catch_up())
        await asyncio.wait([stopped, working], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return 0 if working.result() else FAILED
        working.cancel()
        await rt.stop(drain)
        return INTERRUPTED

    settings = {"host_id": host_id, "retention_days": retention_days, "max_active_runs": max_active_runs}
    execute_here(store, one_round if once else body, timers=True, **settings)


@app.command()
def copy(
    source: Annotated[str, Argument(metavar="FROM", help="sqlite:///PATH or postgresql://...")],
    target: Annotated[str, Argument(metavar="TO", help="A store that is new or empty.")],
) -> None:
    """Copy everything to another store, and check the copy. Stop all that uses FROM first."""
    said_at = time.monotonic()

    def progress(table: str, done: int, total: int) -> None:
        nonlocal said_at
        if done >= total or time.monotonic() - said_at > 1:
            said_at = time.monotonic()
            say(f"{table}: {done:,} of {total:,}", "dim")

    async def body(rt: Runtime) -> None:
        counts = await rt.copy_to(target, progress=progress)
        say(f"Copied and checked {sum(counts.values()):,} rows. Point OARLOCK_STORE at the copy.")
        if counts["secrets"]:
            say("Each machine needs the key to the secrets: secret.key from OARLOCK_HOME, or OARLOCK_SECRET_KEY.")

    execute_here(source, body)
