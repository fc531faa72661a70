"""Staying with a run: showing it, asking about its requests in place, and cancelling it on Ctrl-C."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

from oarlock import Event, RequestClosedError, Result, Run, Runtime, UnavailableError
from oarlock.cli.asking import ask
from oarlock.cli.command import FAILED, INTERRUPTED, WAITING
from oarlock.cli.render import Printer
from oarlock.cli.terminal import say
from oarlock.runtime.clients import unless_closed

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def attend(
    rt: Runtime, session_id: str, events: AsyncIterator[Event], as_json: bool, caught: list[int] | None = None
) -> int:
    """Returns the exit code. `caught` is given the signals that came."""
    printer, loop = Printer(as_json), asyncio.get_running_loop()
    following = asyncio.create_task(_follow(rt, events, printer))
    handled = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]

    def stop(number: int) -> None:
        following.cancel()
        if isinstance(rt, Runtime) and caught is None:  # It is about to exit.
            rt._store.db.hurry()
        if caught is not None:
            caught.append(number)

    for number in handled:
        loop.add_signal_handler(number, stop, number)
    try:
        await asyncio.wait([following])
    finally:
        for number in handled:
            loop.remove_signal_handler(number)
    if not following.cancelled():
        result = following.result()
        printer.finish(result)
        return {"success": 0, "waiting": WAITING}.get(result.status, FAILED)
    if printer.seq:
        try:
            await rt.cancel(session_id)
        except UnavailableError as error:
            say(f"The run was not cancelled. {error} Later: oarlock cancel {session_id}", "red")
            return INTERRUPTED
        async for event in rt.events(session_id):
            if event.seq > printer.seq:
                printer.show(event)
                if event.type == "result" and event.status != "waiting":
                    printer.finish(event)
    return INTERRUPTED


async def _follow(rt: Runtime, events: AsyncIterator[Event], printer: Printer) -> Result:
    while True:
        async for event in events:
            printer.show(event)
        assert event.type == "result"
        if not event.pending or printer.as_json or not sys.stderr.isatty():
            return event
        printer.ask(event.pending[0])
        if (run := await _settle(rt, event)) is None:
            return event
        events = run.events()


async def _settle(rt: Runtime, waiting: Result) -> Run | None:
    """The run, once its first request is answered here or elsewhere. None means later."""
    request = waiting.pending[0]

    if (answer := await unless_closed(rt, waiting, ask(request))) is None:
        return None
    if answer != "closed":
        with suppress(RequestClosedError):
            return await rt.answer(request.id, answer)
    say("\n  That was settled elsewhere.", "dim")
    return await rt.attach(waiting.run_id, after=waiting.seq)
