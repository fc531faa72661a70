"""What a runtime with timers on does by itself: deadlines, runs that nobody owns, schedules and retention."""

import asyncio
import logging
import time
from contextlib import suppress

from msgspec.structs import replace

from oarlock.protocol.errors import NotFoundError, OarlockError, RequestClosedError
from oarlock.protocol.events import RequestClosed
from oarlock.protocol.requests import Answer
from oarlock.runtime.firing import fire_due
from oarlock.runtime.services import Services
from oarlock.runtime.sessions import Sessions
from oarlock.runtime.worker import Worker, means
from oarlock.store import lookups, schedules

TICK = 0.5
EXPIRED_PER_TICK = 500
PRUNE_SECONDS = 3600
logger = logging.getLogger("oarlock")


async def keep_time(services: Services, worker: Worker | None, retention_days: float | None) -> None:
    unfired: dict[str, object] = {}
    prune_at = 0.0
    while True:
        try:
            await _expire(services)
            if worker:
                await worker.sweep()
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


async def catch_up(services: Services, retention_days: float | None) -> bool:
    """One round, until its runs have ended or wait for a person. False if something that was due cannot run here."""
    unfired: dict[str, object] = {}
    await _expire(services)
    took_all = await Worker(services).take_all(TICK)
    await _settled(services)  # Or a schedule would pass over its time because of a run that is about to end.
    await _fire(services, unfired)
    await _settled(services)
    if retention_days:
        await Sessions(services).prune(retention_days)
    return took_all and not unfired


async def _settled(services: Services) -> None:
    while busy := [host for host in services.hosts if not (host.task.done() or host.holding)]:
        await asyncio.gather(*(host.result() for host in busy), return_exceptions=True)


async def _expire(services: Services) -> None:
    for request, root_id, run_id in await lookups.due_requests(services.store, time.time(), EXPIRED_PER_TICK):
        answer = replace(request.default or Answer("deny"), expired=True)
        with suppress(RequestClosedError, NotFoundError):
            await services.store.append(root_id, [RequestClosed(request.id, answer, session_id=root_id, run_id=run_id)])


async def _fire(services: Services, blocked: dict[str, object]) -> None:
    for schedule in await schedules.listed(services.store, time.time()):
        if blocked.get(schedule.name) == (state := (replace(schedule, note=""), means(services))):
            continue
        try:
            await fire_due(services, schedule)
            blocked.pop(schedule.name, None)
        except OarlockError as error:
            if schedule.name not in blocked:
                logger.warning("The schedule %s cannot start here: %s", schedule.name, error)
            blocked[schedule.name] = state
