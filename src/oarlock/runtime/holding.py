"""Watching a runner that waits for people in place: its run is logged as waiting while its process stays."""

import asyncio
from typing import TYPE_CHECKING, Any

from oarlock.protocol.events import RunResumed
from oarlock.protocol.fold import Transcript
from oarlock.runtime.context import Tree
from oarlock.runtime.endings import addressed, result_of

if TYPE_CHECKING:
    from oarlock.runtime.host import Host

#: How long a runner that waits must be quiet, so that the requests of one step come in one result.
SETTLE = 0.05


async def watch(host: "Host", tree: Tree, runner: asyncio.Task[Any], idle_timeout: float | None) -> bool:
    """Returns when the runner has; or False, once it has been silent for too long."""
    journal, log = tree.journal, tree.journal.replica.transcript

    def running(own: Transcript = log) -> bool:
        """A subagent's call is not running while all that its subagent does is wait."""
        started = (id for id, state in own.calls.items() if state.started is not None and state.result is None)
        asking = {request.call_id for request in own.open_requests.values() if request.session_id == own.session_id}
        busy = [own.children.get(id) for id in started if id not in tree.waiting and id not in asking]
        busy += [child for child in own.children.values() if child.run.started.node and child.run.unfinished]
        return any(child is None or not child.open_requests or running(child) for child in busy)

    while not runner.done() and not journal.failure:
        seq, result = log.seq, log.run.result
        if result and seq > result.seq:
            await journal.commit(addressed([RunResumed()], log))
            continue
        seconds = idle_timeout
        # A question that names no call may come from inside any of them.
        if result or (running() and log.open_requests.keys().isdisjoint(tree.waiting)):
            seconds = None
        elif waits := bool(log.open_requests and tree.waiting):
            seconds = SETTLE if host.reader_at in (None, seq) else None
        woken = [runner, journal.changed.wait(), tree.stirred.wait(), host.reader_moved.wait()]
        if (await asyncio.wait(woken, timeout=seconds, return_when=asyncio.FIRST_COMPLETED))[0]:
            continue
        if not waits:
            return False

        def unchanged(seq: int = seq) -> Any:
            return addressed([result_of(log, "waiting")], log) if log.seq == seq else []

        if await journal.conclude(unchanged, give_up=False):
            host.began_to_wait.fire()
    return True
