"""Server-sent events. Each has its number as its id and the log's own bytes as its data, so a client can resume."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from typing import cast

from litestar import Response
from litestar.response import Stream

from oarlock.protocol.api import ErrorBody, Problem
from oarlock.protocol.codec import encode, encode_event
from oarlock.protocol.errors import OarlockError
from oarlock.protocol.events import Event
from oarlock.protocol.records import Change
from oarlock.runtime.runtime import Runtime

MEDIA_TYPE = "text/event-stream"
HEARTBEAT_SECONDS = 15.0
#: How soon a stream notices that the runtime has stopped.
TICK = 0.5


def stream(
    rt: Runtime,
    items: AsyncIterator[Event] | AsyncIterator[Change],
    headers: Mapping[str, str] = {},
    at: int | None = None,
) -> Response[str]:
    """With `at`, it first gives that position, so that a client can resume before any item has come."""
    # As a header, since Litestar puts the route's own media type before a stream's.
    fixed = {"content-type": MEDIA_TYPE, "x-accel-buffering": "no"}
    return cast(Response[str], Stream(_frames(rt, items, at), headers={**fixed, **headers}))


async def _frames(rt: Runtime, items: AsyncIterator[Event | Change], at: int | None) -> AsyncIterator[bytes]:
    """An item is fetched only once the last has been sent, so a client that does not read holds nothing up."""
    yield b": open\n\n" if at is None else b"id: %d\n\n" % at
    coming: asyncio.Future[Event | Change | None] | None = None
    try:
        while True:
            coming, quiet_since = asyncio.ensure_future(anext(items, None)), time.monotonic()
            while not (await asyncio.wait([coming], timeout=TICK))[0]:
                if rt.stopped:
                    return
                if time.monotonic() - quiet_since >= HEARTBEAT_SECONDS:
                    quiet_since = time.monotonic()
                    yield b": heartbeat\n\n"
            if (item := coming.result()) is None:
                yield b"event: end\ndata: {}\n\n"
                return
            yield b"id: %d\ndata: %s\n\n" % (item.seq, encode(item) if isinstance(item, Change) else encode_event(item))
    except OarlockError as error:
        yield b"event: failure\ndata: %s\n\n" % encode(ErrorBody(Problem(error.code, str(error))))
    finally:
        if coming:
            coming.cancel()
