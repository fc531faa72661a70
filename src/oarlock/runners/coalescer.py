"""Joining deltas, so that a fast stream does not cost a commit for each word."""

import asyncio
from collections.abc import Callable

import msgspec

from oarlock.protocol.events import Delta


class Coalescer:
    """Passes the first delta to `sink` at once, and the rest joined, once every `window` seconds."""

    def __init__(self, sink: Callable[[Delta], object], window: float = 0.05) -> None:
        self._sink = sink
        self._window = window
        self._timer: asyncio.TimerHandle | None = None
        self._held: dict[str, tuple[Delta, list[str]]] = {}

    def push(self, delta: Delta) -> None:
        stream = delta.call_id if delta.type == "tool_output" else delta.type
        self._held.setdefault(stream, (delta, []))[1].append(delta.text)
        if self._timer is None:
            self._tick()

    def flush(self) -> None:
        """Pass on what is held. The next delta counts as a first one."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        held, self._held = self._held, {}
        for first, parts in held.values():
            self._sink(msgspec.structs.replace(first, text="".join(parts)))

    def _tick(self) -> None:
        flowing = bool(self._held)
        self.flush()
        if flowing:
            self._timer = asyncio.get_running_loop().call_later(self._window, self._tick)
