"""What the clients that sit in front of a person share: the command line and the editor's agent."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Literal, TypeVar

from msgspec.structs import asdict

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


async def with_logged_lists(rt: Runtime, session_id: str, rules: dict[str, Any]) -> dict[str, Any]:
    """So that --allow on a resumed session does not drop its deny rules."""
    setups = [event.setup async for event in rt.events(session_id) if event.type == "configured"]
    return (asdict(setups[-1].spec.permissions) if setups else {}) | rules
