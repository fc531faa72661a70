"""For clients that put a request to a person, who may meanwhile answer it somewhere else."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Literal, TypeVar

from oarlock.protocol.events import Result
from oarlock.runtime.runtime import Runtime

T = TypeVar("T")


async def unless_closed(rt: Runtime, waiting: Result, asking: Coroutine[Any, Any, T]) -> T | Literal["closed"]:
    """What `asking` returns, unless the first of the pending requests is closed before that."""

    async def closed() -> None:
        async for event in rt.events(waiting.session_id, after=waiting.seq, follow=True):
            if event.type == "request_closed" and event.request_id == waiting.pending[0].id:
                return

    here, elsewhere = asyncio.create_task(asking), asyncio.create_task(closed())
    try:
        await asyncio.wait([here, elsewhere], return_when=asyncio.FIRST_COMPLETED)
        if not elsewhere.done():
            return here.result()
        elsewhere.result()
        return "closed"
    finally:
        here.cancel()
        elsewhere.cancel()
