"""Going back to an earlier point of a session: in a copy of it, or in the session itself."""

import os
import re
import time
from bisect import bisect_right
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from oarlock.protocol.codec import encode_event
from oarlock.protocol.content import FileChange
from oarlock.protocol.errors import ConfigError, MissingCodeError, NotFoundError, SessionBusyError
from oarlock.protocol.events import Event, Forked, Rewound
from oarlock.protocol.ids import new_id
from oarlock.protocol.spec import Setup
from oarlock.runners.native.prompts import OUTCOME_UNKNOWN
from oarlock.runtime.admission import check_not_sealed
from oarlock.runtime.endings import CUT_SHORT
from oarlock.runtime.journal import Journal
from oarlock.runtime.replica import Replica
from oarlock.runtime.services import Services
from oarlock.store import whole
from oarlock.store.log import decoded
from oarlock.store.lookups import SHORTEST_ID
from oarlock.store.whole import Whole
from oarlock.tools.threads import in_thread
from oarlock.tools.undo import undo

#: A run's id, or an event's number.
Point = str | int | None
#: Whether a rewind undoes the edits too, or only those.
Files = bool | Literal["only"]

_CONVERSATION = {
    *("configured", "prefix_set", "user", "assistant", "tool_started", "tool_result", "step_retried", "compacted"),
    *("rewound", "imported"),
}


def events_of(log: Whole) -> list[Event]:
    return [decoded(log.root_id, entry) for entry in enumerate(log.events, 1)]


def cut_at(events: Sequence[Event], at: Point, before: Point) -> int:
    """The number of the last event to keep. It is never inside a step, whose calls would lack their results."""
    if at is not None and before is not None:
        raise ConfigError("Give `at` or `before`, not both.")
    point = before if at is None else at
    if isinstance(point, str):
        own = [event for event in events if event.run_id.startswith(point) and len(point) >= SHORTEST_ID]
        if len({event.run_id for event in own}) != 1:
            raise NotFoundError(f"{point!r:.100} names no run of session {events[0].session_id}.")
        point = own[0 if at is None else -1].seq
    elif point is not None and (not isinstance(point, int) or not 1 <= point <= len(events)):
        raise ConfigError(f"Give a run's id, or an event's number from 1 to {len(events)}, not {point!r:.50}.")
    cut, open_calls = 0, set[str]()
    for event in events[: len(events) if point is None else point - (at is None)]:
        if event.type == "assistant":
            open_calls.update(block.id for block in event.content if block.type == "tool_call")
        elif event.type == "tool_result":
            open_calls.discard(event.call_id)
        cut = cut if open_calls else event.seq
    return cut


def forked(source: Whole, at: Point, before: Point) -> Whole:
    events, id = events_of(source), new_id("ses")
    cut = cut_at(events, at, before)
    kept = [
        event for event in events[:cut] if event.type in _CONVERSATION or (event.type == "child" and _changes(event))
    ]
    if not any(event.type == "configured" for event in kept):
        kept.append(next(event for event in events if event.type == "configured"))
    kept += [event for event in events[cut:] if event.type == "imported"]
    old_numbers, copies = [event.seq for event in kept], []
    for seq, event in enumerate([*kept, Forked(source.root_id, cut, ts=round(time.time(), 3))], 1):
        if event.type == "rewound":
            event = replace(event, to=bisect_right(old_numbers, event.to))
        copies.append(encode_event(replace(event, seq=seq, session_id=id, run_id="")))
    named = {digest.decode() for data in copies for digest in re.findall(rb'"([0-9a-f]{64})"', data)}
    return Whole(id, copies, {digest: data for digest, data in source.blobs.items() if digest in named})


def _changes(event: Event) -> Sequence[FileChange]:
    inner = event.event if event.type == "child" else event
    if inner.type == "tool_result" and inner.change:
        return [inner.change]
    return inner.restored if inner.type == "rewound" else ()


def _foreign_edits(events: Sequence[Event], to: int) -> str | None:
    """The runner of an edit after that point, which the agent made by itself and so left no copy of."""
    runner, edits = "", set[str]()
    for event in events:
        runner = event.setup.spec.runner if event.type == "configured" else runner
        inner = event.event if event.type == "child" else event
        if inner.type == "tool_started" and inner.kind == "edit" and event.seq > to and runner != "native":
            edits.add(inner.call_id)
        elif inner.type == "tool_result" and inner.call_id in edits and not (inner.is_error or inner.state):
            return runner
    return None


def _cut_short(events: Sequence[Event], setup: Setup | None) -> dict[str, str]:
    """The edits that were stopped before they could say what they had replaced."""
    own = [event.event if event.type == "child" else event for event in events]
    lost = {
        (e.session_id, e.call_id) for e in own if e.type == "tool_result" and e.text in (CUT_SHORT, OUTCOME_UNKNOWN)
    }
    edits = (e for e in own if e.type == "tool_started" and e.kind == "edit" and (e.session_id, e.call_id) in lost)
    paths = (str(edit.input.get("file_path") or edit.input.get("notebook_path")) for edit in edits)
    why = "an edit of it was cut short, so what it held before is not known"
    return {os.path.join(setup.cwd if setup else "", path): why for path in paths}


async def rewind(services: Services, root_id: str, at: Point, before: Point, files: Files) -> Rewound:
    replica = Replica(services.store, root_id)
    log = replica.transcript
    with Journal(replica) as journal:
        await journal.claim()
        check_not_sealed(log)
        if log.run.unfinished:
            raise SessionBusyError(f"Session {root_id} has an unfinished run. Cancel that first.")
        if files and log.setup and log.setup.host not in (None, services.host_id):
            raise MissingCodeError(f"This session's files are on the host {log.setup.host!r}. Rewind them there.")
        source = await whole.load(services.store, root_id)
        events = events_of(source)
        undone = [range(event.to + 1, event.seq) for event in events if event.type == "rewound"]
        if at is None and before is None:
            starts = (e.seq for e in reversed(events) if e.type == "run_started" and e.compact is None)
            if (before := next((seq for seq in starts if not any(seq in span for span in undone)), None)) is None:
                raise NotFoundError(f"Session {root_id} has no run left to undo.")
        rewound = Rewound(cut_at(events, at, before), session_id=root_id)
        if any(rewound.to in span for span in undone):
            raise ConfigError(f"An earlier rewind has undone event {rewound.to}. Fork the session there instead.")
        if files and (others := _foreign_edits(events, rewound.to)):
            raise ConfigError(f"The edits that {others} made cannot be undone. Rewind without the files, and use git.")
        if files:
            changes = [change for event in events[rewound.to :] for change in _changes(event)]
            restored, kept = await in_thread(undo, changes, source.blobs)
            rewound = replace(rewound, restored=restored, kept=kept | _cut_short(events[rewound.to :], log.setup))
        if files == "only":
            rewound = replace(rewound, to=len(events))
        await journal.conclude(lambda: [rewound])
    return replace(rewound, seq=replica.seq)
