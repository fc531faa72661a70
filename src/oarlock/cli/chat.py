"""`oarlock chat`."""

import asyncio
import signal
from collections.abc import AsyncIterator
from typing import Any

from oarlock import Event, NotFoundError, OarlockError, Runtime, Session
from oarlock.cli.attend import attend
from oarlock.cli.command import INTERRUPTED, StoreFlag, execute
from oarlock.cli.flags import AgentFlag, ContinueFlag, Flags, ResumeFlag, open_session, with_flags
from oarlock.cli.terminal import read_message, say

_SETTINGS = {"/runner": "runner", "/model": "model", "/mode": "permission_mode"}
_HELP = """\
/runner NAME, /model NAME, /mode MODE, /answer, /clear, /compact, /rewind, /exit.
Ctrl-C stops a run, and Ctrl-D leaves."""


@with_flags
def chat(
    flags: Flags,
    agent: AgentFlag = None,
    resume: ResumeFlag = None,
    latest: ContinueFlag = False,
    store: StoreFlag = None,
) -> None:
    """Talk with an agent, on any runner."""

    async def body(rt: Runtime) -> int:
        async with await open_session(rt, flags, resume, latest, agent) as session:
            say(_HELP, "dim")
            caught: list[int] = []
            while (text := await _next_message()) not in (None, "/exit"):
                try:
                    await _handle(rt, session, text or "", caught)
                except OarlockError as error:
                    say(f"error: {error}", "red")
                if set(caught) - {signal.SIGINT}:
                    return INTERRUPTED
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


async def _handle(rt: Runtime, session: Session, text: str, caught: list[int]) -> None:
    word, _, rest = text.partition(" ")
    if word in _SETTINGS:
        if word == "/runner" and rest.strip():
            (await rt.discover(rest.strip())).require(rest.strip())
        change: dict[str, Any] = {_SETTINGS[word]: rest.strip() or None}
        session.configure(**change)
    elif text == "/answer":
        if not await _is_waiting(rt, session):
            raise NotFoundError("Nothing is waiting.")
        last = [event async for event in rt.events(session.id) if event.type == "result"][-1]
        await attend(rt, session.id, _only(last), False, caught)
    elif text == "/clear":
        await session.clear()
    elif word == "/compact":
        await session.compact(rest)
    elif text == "/rewind":
        await session.rewind()
    elif word[:1] == "/" and word[1:].isalpha():
        say(_HELP, "dim")
    elif text:
        if await _is_waiting(rt, session):
            say("The run that was waiting is cancelled.", "yellow")
            await session.interrupt()
        async with session.query(text) as events:
            await attend(rt, session.id, events, False, caught)


async def _is_waiting(rt: Runtime, session: Session) -> bool:
    return bool(await session.messages()) and (await rt.sessions.get(session.id)).status == "waiting"


async def _only(event: Event) -> AsyncIterator[Event]:
    yield event
