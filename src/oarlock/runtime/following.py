"""Reading a session's or a run's events from any process, and then the new ones as they come."""

from collections.abc import AsyncIterator

from oarlock.protocol.errors import ConfigError
from oarlock.protocol.events import Event
from oarlock.runtime.replica import Cursor
from oarlock.store import lookups
from oarlock.store.log import Store


async def events(store: Store, id: str, after: int, follow: bool) -> AsyncIterator[Event]:
    if not isinstance(after, int) or not 0 <= after < 1 << 62:
        raise ConfigError(f"`after` must be an event's number, 0 or more, not {after!r:.50}.")
    found = await lookups.find(store, id, "session", "run")
    is_child, run = found.session_id != found.root_id, None
    if is_child or found.kind == "run":
        runs = await lookups.runs(store, found.root_id)
        run = next(run for run in runs if found.id in (run.id, run.session_id))
        follow, after = follow and run.ended_at is None, max(after, run.seq - 1)
    cursor = Cursor(store, found.root_id, after)
    while follow or await cursor.has_more():
        event = await cursor.next()
        if is_child and event.type == "child":
            event = event.event
        if run is None or event.run_id == run.id:
            yield event
            if run and event.type == "result" and event.status != "waiting":
                return
