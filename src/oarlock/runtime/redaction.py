"""Blanking out a secret that is split over several deltas. The store can only blank one that is whole."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from oarlock.protocol.blanking import blanked, overlap
from oarlock.protocol.events import Delta, Event


class Redactor:
    """Holds back the end of a stream for as long as it could be the start of a secret."""

    def __init__(self, secrets: Iterable[str], sink: Callable[[Delta], object]) -> None:
        self._secrets, self._sink = secrets, sink
        self._held: dict[str, Delta] = {}

    def push(self, delta: Delta) -> None:
        stream = delta.call_id if delta.type == "tool_output" else delta.type
        text = (before.text if (before := self._held.pop(stream, None)) else "") + delta.text
        text = blanked(text, self._secrets)
        cut = len(text) - max((overlap(text, secret) for secret in self._secrets), default=0)
        if cut < len(text):
            self._held[stream] = replace(delta, text=text[cut:])
        if cut:
            self._sink(replace(delta, text=text[:cut]))

    def release(self, events: Iterable[Event] | None = None) -> None:
        """Of the streams that these events end, or of all."""
        if not self._held:
            return
        ended = list(self._held) if events is None else []
        for event in events or ():
            if event.type == "tool_result":
                ended.append(event.call_id)
            elif event.type in ("assistant", "step_retried"):
                ended += ["thinking_delta", "text_delta"]
        for delta in filter(None, (self._held.pop(stream, None) for stream in ended)):
            self._sink(delta)
