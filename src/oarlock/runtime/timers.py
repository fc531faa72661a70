"""What a runtime with timers on does by itself: deadlines, runs that nobody owns, schedules and retention."""

import asyncio
import logging
import time
from contextlib import suppress

from msgspec.structs import replace

from oarlock.protocol.errors import NotFoundError, OarlockError, RequestClosedError, SessionBusyError
from oarlock.protocol.events import RequestClosed
from oarlock.protocol.requests import Answer
from oarlock.runtime import inbox
from oarlock.runtime.schedules import fire_due
from oarlock.runtime.services import Services
from oarlock.runtime.sessions import Sessions
from oarlock.store import lookups, schedules

TICK = 0.5
#: A run that cannot go on here is tried again after this long, or once its log or this runtime's code has grown.
RETRY_SECONDS = 60
#: So that a backlog does not start all at once.
PER_TICK = 50
PRUNE_SECONDS = 3600
logger = logging.getLogger("oarlock")


async def keep_time(services: Services, retention_days: float | None) -> None:
    blocked: dict[str, object] = {}
    unfired: dict[str, object] = {}
    prune_at = 0.0
    while True:
        try:
            await _expire(services)
            await _recover(services, blocked)
            await _fire(services, unfired)
            if retention_days and time.time() >= prune_at:
                prune_at = time.time() + min(PRUNE_SECONDS, retention_days * 86_400)
                await Sessions(services).prune(retention_days)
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
    for root_id, seq in orphans.items():
        state = seq, _means(services)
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


async def _fire(services: Services, blocked: dict[str, object]) -> None:
    for schedule in await schedules.listed(services.store, time.time()):
        if blocked.get(schedule.name) == (state := (replace(schedule, note=""), _means(services))):
            continue
        try:
            await fire_due(services, schedule)
            blocked.pop(schedule.name, None)
        except OarlockError as error:
            if schedule.name not in blocked:
                logger.warning("The schedule %s cannot start here: %s", schedule.name, error)
            blocked[schedule.name] = state


def _means(services: Services) -> object:
    """Changes whenever it is worth trying again."""
    return len(services.provided), len(services.tools.names()), len(services.runners), time.monotonic() // RETRY_SECONDS
