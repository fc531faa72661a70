"""Staying with a run: showing it, asking about its requests in place, and cancelling it on Ctrl-C."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator

from oarlock import Answer, Event, Request, Result, Runtime
from oarlock.cli.command import FAILED, INTERRUPTED, WAITING
from oarlock.cli.render import Printer
from oarlock.cli.terminal import read_line

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def attend(rt: Runtime, session_id: str, events: AsyncIterator[Event], as_json: bool) -> int:
    """Returns the exit code."""
    printer, loop = Printer(as_json), asyncio.get_running_loop()
    following = asyncio.create_task(_follow(rt, events, printer))
    handled = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    for number in handled:
        loop.add_signal_handler(number, following.cancel)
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
        await rt.cancel(session_id)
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
        if (answer := await _ask(event.pending[0], printer)) is None:
            return event
        events = (await rt.answer(event.pending[0].id, answer)).events()


async def _ask(request: Request, printer: Printer) -> Answer | None:
    printer.ask(request)
    while (line := await read_line("  y = allow, n [reason] = deny, l = decide later: ")) is not None:
        word, _, rest = line.partition(" ")
        if line.lower() in ("y", "yes", "allow"):
            return Answer("allow")
        if word.lower().rstrip(",") in ("n", "no", "deny"):
            return Answer("deny", rest.strip())
        if line.lower() in ("l", "later"):
            break
    return None
