"""`oarlock chat`."""

import asyncio
import signal
from typing import Any

from oarlock import OarlockError, Runtime, Session
from oarlock.cli.attend import attend
from oarlock.cli.command import StoreFlag, execute
from oarlock.cli.flags import ContinueFlag, Flags, ResumeFlag, open_session, with_flags
from oarlock.cli.terminal import read_message, say

_SETTINGS = {"/runner": "runner", "/model": "model", "/mode": "permission_mode"}
_HELP = (
    "/runner NAME, /model NAME, /mode MODE, /clear, /compact, /rewind, /exit. Ctrl-C stops a run, and Ctrl-D leaves."
)


@with_flags
def chat(flags: Flags, resume: ResumeFlag = None, latest: ContinueFlag = False, store: StoreFlag = None) -> None:
    """Talk with an agent, on any runner."""

    async def body(rt: Runtime) -> int:
        async with await open_session(rt, flags, resume, latest) as session:
            say(_HELP, "dim")
            while (text := await _next_message()) not in (None, "/exit"):
                try:
                    await _handle(rt, session, text or "")
                except OarlockError as error:
                    say(f"error: {error}", "red")
        return 0

    execute(store, body)


async def _next_message() -> str | None:
    loop, reading = asyncio.get_running_loop(), asyncio.create_task(read_message("\n> "))
    loop.add_signal_handler(signal.SIGINT, reading.cancel)
    try:
        await asyncio.wait([reading])
    finally:
        loop.remove_signal_handler(signal.SIGINT)
    return None if reading.cancelled() else reading.result()


async def _handle(rt: Runtime, session: Session, text: str) -> None:
    word, _, rest = text.partition(" ")
    if word in _SETTINGS:
        change: dict[str, Any] = {_SETTINGS[word]: rest.strip() or None}
        session.configure(**change)
    elif text == "/clear":
        await session.clear()
    elif word == "/compact":
        await session.compact(rest)
    elif text == "/rewind":
        await session.rewind()
    elif word[:1] == "/" and word[1:].isalpha():
        say(_HELP, "dim")
    elif text:
        async with session.query(text) as events:
            await attend(rt, session.id, events, as_json=False)
