"""Checking what a runner emits, so that no runner can leave a log that does not open or a history that is refused."""

from collections.abc import Sequence
from typing import Any

from oarlock.protocol.codec import decode_event, encode
from oarlock.protocol.errors import RunnerError
from oarlock.protocol.events import BaseEvent, Event
from oarlock.protocol.fold import Transcript

#: The rest are the host's.
_A_RUNNERS_OWN = {
    *("text_delta", "thinking_delta", "assistant", "step_retried", "tool_started", "tool_output", "tool_result"),
    *("user", "prefix_set", "request_opened", "notice", "compacted", "spent", "token_set", "node"),
}


class Emitted:
    """It follows the calls by itself, as the transcript lags behind events that are being committed."""

    def __init__(self, log: Transcript) -> None:
        self._log = log
        self.open_calls = {id: state.call.name for id, state in log.calls.items() if state.result is None}

    def check(self, events: Sequence[Any]) -> None:
        """Raises RunnerError, and then none of them counts."""
        open_calls = dict(self.open_calls)
        for event in events:
            if not isinstance(event, BaseEvent) or getattr(event, "type", None) not in _A_RUNNERS_OWN:
                raise RunnerError(f"A runner cannot emit {event!r:.200}.")
            try:
                self._follow(decode_event(encode(event)), open_calls)
            except (TypeError, ValueError) as error:
                raise RunnerError(f"The runner emitted a bad {type(event).__name__}: {error}.") from None
        self.open_calls = open_calls

    def _follow(self, event: Event, open_calls: dict[str, str]) -> None:
        match event.type:
            case "assistant":
                for block in event.content:
                    if block.type == "tool_result":
                        raise ValueError("a reply cannot hold a tool's result")
                    if block.type == "tool_call":
                        if not block.id or block.id in open_calls or block.id in self._log.call_ids:
                            raise ValueError(f"the call id {block.id!r} is empty, or was used before in this session")
                        open_calls[block.id] = block.name
            case "tool_started" | "tool_output" | "tool_result":
                if event.call_id not in open_calls:
                    raise ValueError(f"no reply has a call {event.call_id!r} that still lacks its result")
                if event.type == "tool_result":
                    del open_calls[event.call_id]
            case "user" | "compacted" if open_calls:
                raise ValueError(f"the calls {', '.join(open_calls)} must get their results first")
