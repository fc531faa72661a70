"""Following a session's or a run's events, or the changes to all runs, from any process."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from oarlock.protocol.errors import ConfigError
from oarlock.protocol.events import Event
from oarlock.protocol.records import Change
from oarlock.runtime.replica import Cursor
from oarlock.store import changes as feed
from oarlock.store import lookups
from oarlock.store.log import CHANGES, Store


async def events(store: Store, id: str, after: int, follow: bool) -> AsyncIterator[Event]:
    found = await lookups.find(store, id, "session", "run")
    _check_position(after, await lookups.length(store, found.root_id))
    is_child, run = found.session_id != found.root_id, None
    if is_child or found.kind == "run":
        runs = await lookups.runs(store, found.root_id)
        run = next(run for run in runs if found.id in (run.id, run.session_id))
        follow = follow and run.ended_at is None
    # For a child: the sessions and requests below it, which are only known from its start.
    family = {found.session_id}
    cursor = Cursor(store, found.root_id, max(0 if is_child else after, run.seq - 1) if run else after)
    while follow or await cursor.has_more():
        event = await cursor.next()
        below = False
        if is_child and event.type == "child":
            if below := event.parent_id in family:
                family.add(event.event.session_id)
            else:
                event = event.event
        elif is_child and event.type == "request_opened" and (below := event.request.session_id in family):
            family.add(event.request.id)
        elif is_child and event.type == "request_closed":
            below = event.request_id in family
        if run is None or event.run_id == run.id or below:
            if event.seq > after:
                yield event
            if run and event.type == "result" and event.status != "waiting":
                return


async def changes(store: Store, after: int | None) -> AsyncIterator[Change]:
    last = await store.db.run(feed.last)
    seq = last if after is None else _check_position(after, last)
    grew = asyncio.Event()
    watch = store.watch(CHANGES, grew.set)
    try:
        while True:
            grew.clear()
            found = await store.db.run(partial(feed.read, after=seq))
            for change in found:
                seq = change.seq
                yield change
            if not found:
                await grew.wait()
    finally:
        store.unwatch(watch)


def _check_position(after: int, last: int) -> int:
    """One past the end is from another log, or from before a backup was restored."""
    if not isinstance(after, int) or not 0 <= after <= last:
        raise ConfigError(f"`after` must be an event's number, 0 or more and so far {last} at most, not {after!r:.50}.")
    return after
