"""A handle on a run that goes on by itself, here or in another process."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from oarlock.protocol.errors import MissingCodeError, NotFoundError, OarlockError, SessionBusyError, checked
from oarlock.protocol.events import Event, Result
from oarlock.runners.output import OutputType
from oarlock.runtime.admission import is_next_in_queue
from oarlock.runtime.host import Host
from oarlock.runtime.merging import code_for
from oarlock.runtime.options import Options
from oarlock.runtime.replica import Cursor, Replica
from oarlock.runtime.services import Services
from oarlock.store import lookups
from oarlock.store.log import Entry


class HostCursor(Cursor):
    """Follows a run that is hosted on this loop, from memory while it keeps up. `holds` keeps it from parking."""

    def __init__(self, host: Host, after: int, *, holds: bool) -> None:
        replica = host.journal.replica
        super().__init__(replica.store, replica.root_id, after)
        self._host, self._holds = host, holds

    async def next(self) -> Event:
        event = await super().next()
        return self._host.typed(event) if event.type == "result" else event

    async def fetch(self) -> list[Entry]:
        host, journal = self._host, self._host.journal
        if self.seq < journal.replica.seq:
            return journal.since(self.seq) or await self.store.read(self.root_id, self.seq)
        if host.task.done():
            await host.result()
            return await super().fetch()
        if self._holds:
            host.read_to(self.seq)
        await journal.changed.wait()
        return []


class Run:
    """A run that goes on by itself. Its events come `after` that number.

    `blocked` says why nobody continues it, if this process lacks its code.
    """

    def __init__(
        self,
        services: Services,
        session_id: str,
        id: str,
        after: int,
        options: Options,
        host: Host | None = None,
        blocked: OarlockError | None = None,
    ) -> None:
        self.id = id
        self.session_id = session_id
        self.blocked = blocked
        self.after = after
        self._services, self._options, self._host = services, options, host

    async def events(self) -> AsyncIterator[Event]:
        """Its events from where it was taken up, through the next `result`. Leaving early does not stop it.

        If it is another process's and that one dies, this one takes it up, or raises what keeps it from that.
        """
        if self.blocked:
            raise self.blocked
        if self._host:
            # Whoever waits here may be the very reader that the host is waiting for.
            self._host.read_to(None)
            cursor: Cursor = HostCursor(self._host, self.after, holds=False)
        else:
            adopt = partial(adopt_orphan, self._services, self.session_id, self._options)
            cursor = Cursor(self._services.store, self.session_id, self.after, adopt)
        while True:
            event = await cursor.next()
            if event.run_id != self.id:
                continue
            if event.type != "result":
                yield event
                continue
            if self._host:
                await self._host.settled()
            yield event if self._host else typed(event, self._options)
            return

    async def result(self) -> Result:
        """Wait until it ends or parks again. Raises for status `error`, as `prompt` does."""
        results = [event async for event in self.events() if event.type == "result"]
        return checked(results[0])

    async def cancel(self) -> Result | None:
        """End it, wherever it is. None if it had already ended."""
        from oarlock.runtime.inbox import cancel

        return await cancel(self._services, self.session_id, self.id)


async def take_up(services: Services, root_id: str, options: Options) -> Host:
    host = Host(services, Replica(services.store, root_id), options)
    await host.begun()
    return host


async def adopt_orphan(services: Services, root_id: str, options: Options) -> None:
    """Continue the session's run if it could go on, and nobody has it. Only code is taken from `options`."""
    if services.leaves:
        return
    if await lookups.orphans(services.store, root_id) and not services.local_hosts(root_id):
        replica = Replica(services.store, root_id)
        await replica.refresh()
        code = code_for(replica.transcript.setup, options)
        # A run that waits its turn is the workers', unless it needs what was given here.
        waits = not code and is_next_in_queue(replica.transcript.run)
        if waits and (services.detach or await is_for_others(services, root_id)):
            return
        try:
            await take_up(services, root_id, code)
        except (SessionBusyError, NotFoundError):
            pass
        except MissingCodeError:
            if not await is_for_others(services, root_id):
                raise


async def is_for_others(services: Services, root_id: str) -> bool:
    """Whether a worker elsewhere could run it. A runtime that detaches also waits for a host that has none yet."""
    if services.store.db.dialect != "postgres":
        return False
    host, staffed = await lookups.workers_for(services.store, root_id)
    return staffed or (services.detach and host not in (None, services.host_id))


def typed(result: Result, options: Options) -> Result:
    """With its output as the caller's type, if it fits that."""
    kind: OutputType | None = options.get("output_type")
    with suppress(ValueError):
        if kind and result.output is not None:
            return replace(result, output=kind.parse(result.text)[0])
    return result
