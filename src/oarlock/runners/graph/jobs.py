"""Running jobs side by side, where any of them may have to wait for a person."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from oarlock.runners.contract import RunContext

K = TypeVar("K")


class Waiting(Exception):
    """The job can go no further until someone answers. It is then started again."""


async def side_by_side(
    ctx: RunContext, ready: Callable[[], Iterable[K]], job: Callable[[K], Coroutine[Any, Any, None]], most: int
) -> None:
    """Until `ready` names no more jobs. Raises Waiting if all that it names wait, and what a job raises."""
    running: dict[K, asyncio.Task[None]] = {}
    #: How many answers there were when each was last started.
    started_at: dict[K, int] = {}
    try:
        while True:
            answers = len(ctx.transcript.run.answers)
            for key in ready():
                if len(running) < most and key not in running and started_at.get(key) != answers:
                    started_at[key], running[key] = answers, asyncio.create_task(job(key))
            if not running:
                break
            parked = [ctx.changed()] if len(started_at) > len(running) else []
            await asyncio.wait([*running.values(), *parked], return_when=asyncio.FIRST_COMPLETED)
            for key in [key for key, task in running.items() if task.done()]:
                try:
                    running.pop(key).result()
                    del started_at[key]
                except Waiting:
                    pass
    finally:
        for task in running.values():
            task.cancel()
        if running:
            await asyncio.gather(*running.values(), return_exceptions=True)
    if started_at:
        raise Waiting
