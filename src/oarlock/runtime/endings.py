"""The events that end a run, whatever state it was stopped in, and those that begin the next in its queue."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from oarlock.protocol.content import TextBlock
from oarlock.protocol.errors import OarlockError
from oarlock.protocol.events import (
    AssistantMessage,
    CancelRequested,
    Configured,
    Event,
    Failure,
    Notice,
    RequestClosed,
    Result,
    RunStarted,
    Status,
    ToolResult,
    UserMessage,
)
from oarlock.protocol.fold import Transcript
from oarlock.protocol.spec import Setup

NOT_STARTED = "The run was stopped before this call was made."
CUT_SHORT = "The run was stopped while this call was running, so it may have had all, some or none of its effect."


def stamped(events: Iterable[Event], session_id: str, run_id: str) -> list[Event]:
    return [replace(event, session_id=session_id, run_id=run_id) for event in events]


def addressed(events: Iterable[Event], log: Transcript) -> list[Event]:
    """As the root's log holds them: a child's events are wrapped, but its requests come up bare."""
    if (origin := log.origin) is None:
        return stamped(events, log.session_id, log.run.id)
    return [
        replace(event, session_id=origin.session_id, run_id=origin.run_id)
        if event.type in ("request_opened", "request_closed")
        else replace(origin, event=event)
        for event in stamped(events, log.session_id, log.run.id)
    ]


def run_started(setup: Setup, **fields: Any) -> RunStarted:
    return RunStarted(agent=setup.spec.name, version=setup.spec.version, **fields)


def result_of(
    log: Transcript, status: Status, text: str | None = None, error: Failure | None = None, output: Any = None
) -> Result:
    run = log.run
    pending = tuple(log.open_requests.values()) if status == "waiting" else ()
    # Another agent may say what it has spent only at the end of its turn.
    foreign = log.setup and log.setup.spec.runner not in ("native", "graph", "step")
    unreported = foreign and not (run.cost_usd or run.usage.input_tokens)
    cost = None if unreported else run.cost_usd
    result = Result(status, run.text if text is None else text, run.usage, cost, len(run.stops), output, pending, error)
    return replace(result, session_id=log.session_id, run_id=run.id)


def failed(log: Transcript, error: OarlockError) -> Result:
    return result_of(log, "error", error=Failure(error.code, str(error)))


def ending(log: Transcript, result: Result) -> list[Event]:
    """Close what is open, here and in the children, unless the run only parks; and add the result."""
    if result.status == "waiting":
        return addressed([result], log)
    unfinished = (child for child in log.children.values() if child.run.unfinished)
    before = [event for child in unfinished for event in ending(child, result_of(child, "cancelled"))]
    events: list[Event] = [RequestClosed(r.id) for r in log.open_requests.values() if r.session_id == log.session_id]
    events += [
        ToolResult(call_id, state.call.name, NOT_STARTED if state.started is None else CUT_SHORT, is_error=True)
        for call_id, state in log.calls.items()
        if state.result is None
    ]
    if result.status == "cancelled" and (partial := "".join(log.partial_text)):
        # The user saw this text, and may refer to it. Its tokens were never reported.
        events.append(AssistantMessage((TextBlock(partial),), "cancelled", cost_usd=0.0))
        result = replace(result, text=partial)
    if log.run.steering:
        events.append(Notice("The run ended before the model saw what was last said to it."))
    return before + addressed([*events, result], log) + _queue_after(log, result.status)


def withdrawal(log: Transcript) -> list[Event]:
    """Closes the requests of a run that is being cancelled. It logs why, in case the process dies before the result."""
    why: list[Event] = [CancelRequested()] if log.open_requests and not log.run.cancel_requested else []
    return addressed([*why, *map(RequestClosed, log.open_requests)], log)


def _queue_after(log: Transcript, status: Status) -> list[Event]:
    """In the same commit, so that a crash cannot strand the queue. A cancel ends the queued runs too."""
    events = []
    for queued in log.queue if status == "cancelled" else log.queue[:1]:
        then: list[Event] = [Configured(queued.setup)] * (queued.setup != log.setup)
        then = [Result("cancelled", cost_usd=0.0)] if status == "cancelled" else [*then, UserMessage(queued.content)]
        begins = run_started(queued.setup, queued=True, trace=queued.trace)
        events += stamped([begins, *then], log.session_id, queued.next_run_id)
    return events


def cut_off_in(log: Transcript) -> list[Transcript]:
    """The sessions of a tree whose reply was still streaming."""
    own = [log] if log.partial_text or log.partial_thinking else []
    return own + [found for child in log.children.values() for found in cut_off_in(child)]
