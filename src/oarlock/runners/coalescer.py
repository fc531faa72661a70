"""Joining deltas, so that a fast stream does not cost a commit for each word."""

import asyncio
import time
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
        self._window_ends = 0.0

    def push(self, delta: Delta) -> None:
        if self._timer is None:
            if (now := time.monotonic()) >= self._window_ends:
                self._window_ends = now + self._window
                self._sink(delta)
                return
            self._timer = asyncio.get_running_loop().call_later(self._window_ends - now, self._tick)
        stream = delta.call_id if delta.type == "tool_output" else delta.type
        self._held.setdefault(stream, (delta, []))[1].append(delta.text)

    def flush(self) -> None:
        """Pass on what is held. The next delta counts as a first one."""
        self._window_ends = 0.0
        if self._timer:
            self._timer.cancel()
            self._timer, held, self._held = None, self._held, {}
            for first, parts in held.values():
                self._sink(msgspec.structs.replace(first, text="".join(parts)))

    def _tick(self) -> None:
        self.flush()
        self._window_ends = time.monotonic() + self._window
