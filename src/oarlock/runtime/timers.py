"""What a runtime with timers on does by itself: it enforces deadlines, and takes up runs that nobody owns."""

import asyncio
import logging
import time
from contextlib import suppress

from msgspec.structs import replace

from oarlock.protocol.errors import NotFoundError, OarlockError, RequestClosedError, SessionBusyError
from oarlock.protocol.events import RequestClosed
from oarlock.protocol.requests import Answer
from oarlock.runtime import inbox
from oarlock.runtime.services import Services
from oarlock.store import lookups

TICK = 0.5
#: A run that cannot go on here is tried again after this long, or once its log or this runtime's code has grown.
RETRY_SECONDS = 60
#: So that a backlog does not start all at once.
PER_TICK = 50
logger = logging.getLogger("oarlock")


async def keep_time(services: Services) -> None:
    blocked: dict[str, object] = {}
    while True:
        try:
            await _expire(services)
            await _recover(services, blocked)
        except Exception as error:
            logger.error(
                "The timers failed, and will try again: %s", error, exc_info=not isinstance(error, OarlockError)
            )
            await asyncio.sleep(10 * TICK)
        await asyncio.sleep(TICK)


async def _expire(services: Services) -> None:
    for request, root_id, run_id in await lookups.due_requests(services.store, time.time(), 10 * PER_TICK):
        answer = replace(request.default or Answer("deny"), expired=True)
        with suppress(RequestClosedError, NotFoundError):
            await services.store.append(root_id, [RequestClosed(request.id, answer, session_id=root_id, run_id=run_id)])


async def _recover(services: Services, blocked: dict[str, object]) -> None:
    orphans, tried = await lookups.orphans(services.store), 0
    for gone in blocked.keys() - orphans.keys():
        del blocked[gone]
    code = len(services.provided), len(services.tools.names()), len(services.runners)
    for root_id, seq in orphans.items():
        state = seq, code, time.monotonic() // RETRY_SECONDS
        if blocked.get(root_id) == state or services.local_hosts(root_id):
            continue
        try:
            await inbox.resume(services, root_id, {})
        except (SessionBusyError, NotFoundError):
            pass
        except OarlockError as error:
            if root_id not in blocked:
                logger.warning("Session %s cannot go on here: %s", root_id, error)
            blocked[root_id] = state
        if (tried := tried + 1) == PER_TICK:
            return
