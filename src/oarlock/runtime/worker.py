"""Taking up the runs that nobody hosts: from the queue, and by looking for those that it does not know of."""

import asyncio
import logging
import time
from typing import TYPE_CHECKING, cast

from oarlock.protocol.errors import (
    ConfigError,
    MissingCodeError,
    NotFoundError,
    OarlockError,
    SessionBusyError,
    StoreError,
    UnavailableError,
)
from oarlock.protocol.events import Notice
from oarlock.runtime.admission import is_next_in_queue
from oarlock.runtime.endings import addressed
from oarlock.runtime.host import Host
from oarlock.runtime.replica import Replica
from oarlock.runtime.run import take_up
from oarlock.runtime.services import Services
from oarlock.store import lookups

if TYPE_CHECKING:
    from oarlock.store.postgres.pool import Database

#: What cannot go on here is tried again after this long, or once its log or this runtime's code has grown.
RETRY_SECONDS = 60
#: So that a backlog does not start all at once.
PER_SWEEP = 50
#: From the queue, for a runtime with no limit of its own.
AT_ONCE = 1000
logger = logging.getLogger("oarlock.worker")


def means(services: Services) -> object:
    """Changes whenever it is worth trying again."""
    return len(services.provided), len(services.tools.names()), len(services.runners), time.monotonic() // RETRY_SECONDS


class Worker:
    def __init__(self, services: Services) -> None:
        self._services, self._shared = services, services.store.db.dialect == "postgres"
        self._blocked: dict[str, object] = {}
        self._seen: dict[str, int] = {}
        self._strays: dict[str, tuple[int, object]] = {}

    @property
    def _full(self) -> bool:
        """Where there may be other workers, it must not claim a run only to make it wait."""
        return self._shared and bool(self._services.slots and self._services.slots.locked())

    async def _take(self, root_id: str, state: object) -> Host | None:
        try:
            # Another may have taken it as far as a request meanwhile.
            if await lookups.orphans(self._services.store, root_id):
                return await take_up(self._services, root_id, {})
        except (SessionBusyError, NotFoundError, UnavailableError):
            pass
        except OarlockError as error:
            if root_id not in self._blocked:
                logger.warning("Session %s cannot go on here: %s", root_id, error)
            self._blocked[root_id] = None if isinstance(error, StoreError) else state
            if isinstance(error, ConfigError) and not isinstance(error, MissingCodeError):
                await self._tell(root_id, f"A worker on {self._services.host_id} cannot take this run up. {error}")
        return None

    async def _tell(self, root_id: str, text: str) -> None:
        """Whoever waits for the run does not see this worker's log."""
        await (replica := Replica(self._services.store, root_id)).refresh()
        if text not in (log := replica.transcript).noticed and is_next_in_queue(log.run):
            await replica.store.append(root_id, addressed([Notice(text)], log), secrets=self._services.secrets())

    async def sweep(self) -> None:
        """For the runs of dead and frozen processes, and those whose job went to a worker that lacks their code."""
        services = self._services
        before, self._seen = self._seen, await lookups.orphans(services.store, unqueued_for=services.host_id)
        for gone in self._blocked.keys() - self._seen.keys():
            del self._blocked[gone]
        # On a network, only at the second look: its owner may just be connecting again.
        states = {id: (seq, means(services)) for id, seq in self._seen.items() if not self._shared or id in before}
        self._strays = {id: state for id, state in states.items() if self._blocked.get(id) != state}
        await self._take_strays()

    async def take_all(self, pause: float) -> bool:
        """Those that have no process now, in the queue or not. False if one of them cannot go on here."""
        store, ours = self._services.store, (None, self._services.host_id)
        found = list(await lookups.orphans(store))
        if found and self._shared:
            await asyncio.sleep(pause)  # An owner may just be connecting again.
            found = [id for id in found if (await lookups.workers_for(store, id))[0] in ours]
        for root_id in found:
            while self._full:
                await asyncio.sleep(0.05)
            await self._take(root_id, None)
        return not self._blocked

    async def _take_strays(self) -> None:
        for root_id in list(self._strays)[:PER_SWEEP]:
            if (
                not self._full
                and (state := self._strays.pop(root_id, None))
                and not self._services.local_hosts(root_id)
            ):
                await self._take(root_id, state)

    async def consume(self) -> None:
        """Until it is cancelled, which stops no run."""
        from oarlock.store.postgres import jobs

        services, db = self._services, cast("Database", self._services.store.db)
        db.presence.work_on(services.host_id)
        try:
            await jobs.consume(db.address, services.host_id, services.max_active_runs or AT_ONCE, self._advance)
        finally:
            db.presence.work_on(None)

    async def _advance(self, root_id: str) -> None:
        """It lasts until the run ends or parks, so that the queue hands this worker no more than it has room for."""
        await self._take_strays()  # They have waited longer than any job.
        while self._full:
            await asyncio.sleep(0.05)
            await self._take_strays()
        if host := await self._take(root_id, None):
            await host.done()
