"""Blocking work on daemon threads, so that a stuck call holds up neither a cancel nor the program's exit."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")
HOLD_SECONDS = 3


class Stop:
    """Tells a thread that its caller was cancelled."""

    def __init__(self) -> None:
        self.asked = False
        self._held = False
        self._lock = threading.Lock()

    def check(self) -> None:
        if self.asked:
            raise asyncio.CancelledError

    @contextmanager
    def hold(self) -> Iterator[None]:
        """A block that either never starts, or that the cancelled caller waits for."""
        with self._lock:
            self.check()
            self._held = True
        try:
            yield
        finally:
            self._held = False

    def ask(self) -> bool:
        """Ask the thread to stop. True if it is inside `hold`."""
        with self._lock:
            self.asked = True
            return self._held


async def in_thread(fn: Callable[..., T], *args: Any) -> T:
    """Await `fn(*args)`, run with the caller's context variables. A cancel returns at once and abandons it."""
    outcome = await _start(fn, args)
    return outcome()


async def in_stoppable_thread(fn: Callable[..., T], *args: Any) -> T:
    """Await `fn(*args, stop)`. A cancel reaches it through `stop`."""
    stop = Stop()
    future = _start(fn, (*args, stop))
    try:
        outcome = await asyncio.shield(future)
    except BaseException:
        if stop.ask():
            with suppress(RuntimeError):  # The loop is gone when an abandoned task is collected.
                await asyncio.wait([future], timeout=HOLD_SECONDS)
        raise
    return outcome()


def _start(fn: Callable[..., T], args: tuple[Any, ...]) -> asyncio.Future[Callable[[], T]]:
    """The future holds a function that returns or raises: nobody is warned about an abandoned call's exception."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Callable[[], T]] = loop.create_future()
    context = contextvars.copy_context()
    error: BaseException | None = None
    value: T

    def outcome() -> T:
        if error is not None:
            raise error
        return value

    def settle() -> None:
        if not future.done():
            future.set_result(outcome)

    def work() -> None:
        nonlocal value, error
        try:
            value = context.run(fn, *args)
        except BaseException as caught:
            error = caught
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(settle)

    threading.Thread(target=work, name="oarlock-tool", daemon=True).start()
    return future
