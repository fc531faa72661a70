"""The events that end a run, whatever state it was stopped in."""

from collections.abc import Iterable

from msgspec.structs import replace

from oarlock.protocol.content import TextBlock
from oarlock.protocol.events import AssistantMessage, Event, Failure, RequestClosed, Result, Status, ToolResult
from oarlock.protocol.fold import Transcript

NOT_STARTED = "The run was stopped before this call was made."
CUT_SHORT = "The run was stopped while this call was running, so it may have had all, some or none of its effect."


def addressed(events: Iterable[Event], session_id: str, run_id: str) -> list[Event]:
    return [replace(event, session_id=session_id, run_id=run_id) for event in events]


def ending(
    session_id: str, log: Transcript, status: Status, text: str | None = None, error: Failure | None = None
) -> list[Event]:
    """Close what is open, unless the run only parks, and add the result."""
    run = log.run
    events: list[Event] = []
    if status != "waiting":
        events += [RequestClosed(request_id) for request_id in log.open_requests]
        events += [
            ToolResult(call_id, state.call.name, CUT_SHORT if state.started else NOT_STARTED, is_error=True)
            for call_id, state in log.calls.items()
            if state.result is None
        ]
    if status == "cancelled" and (partial := "".join(log.partial_text)):
        # The user saw this text, and may refer to it. Its tokens were never reported.
        events.append(AssistantMessage((TextBlock(partial),), "cancelled", cost_usd=0.0))
        text = partial
    result = Result(
        status,
        run.text if text is None else text,
        run.usage,
        run.cost_usd,
        len(run.stops),
        pending=tuple(log.open_requests.values()) if status == "waiting" else (),
        error=error,
    )
    return addressed([*events, result], session_id, run.id)
