"""The events that open a run, and the hooks that see its prompt and its session's start and end."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from oarlock.protocol.content import Block, FileBlock, TextBlock
from oarlock.protocol.errors import HookError
from oarlock.protocol.events import Configured, Event, Notice, Result, UserMessage
from oarlock.protocol.fold import Transcript
from oarlock.protocol.spec import Setup
from oarlock.runners.hooks import HookInput, Hooks, advice, filtered, hook_input
from oarlock.runtime.binding import Binding
from oarlock.runtime.context import kept
from oarlock.runtime.journal import Journal
from oarlock.runtime.options import Options
from oarlock.runtime.prompt import Prompt
from oarlock.tools.contract import Attachment

Keep = Callable[[Attachment], FileBlock]
logger = logging.getLogger("oarlock")


class Start(NamedTuple):
    """A new run. With a `template`, the session is not in the store yet and starts from that setup."""

    prompt: Prompt
    template: Setup | None = None
    #: Whether it is the first run of a session handle, and whether the handle closes with it.
    first: bool = False
    last: bool = False
    schedule: str = ""
    run_id: str = ""


class Ready(NamedTuple):
    """As much of a bound agent as it takes to open a run."""

    setup: Setup
    hooks: Hooks
    secrets: Iterable[str]
    notices: list[str]


def ready_from(binding: Binding) -> Ready:
    return Ready(binding.agent.setup, binding.agent.hooks, binding.agent.secrets, binding.notices)


async def submitted(
    text: str, files: Sequence[Attachment], hooks: Hooks, about: HookInput, keep: Keep
) -> tuple[Block, ...]:
    """The message's content. Raises HookError with the reason if a hook stops it."""
    text, additions, refusal, _ = await filtered(hooks, replace(about, event="UserPromptSubmit", prompt=text), "prompt")
    if refusal is not None or not (text.strip() or files):
        raise HookError(refusal or "A UserPromptSubmit hook left nothing of the prompt.")
    texts = [*([text] if text.strip() else []), *(f"\n\n{addition}" for addition in additions)]
    return (*map(keep, files), *map(TextBlock, texts))


def news(ready: Ready, log: Transcript) -> list[Event]:
    """What the log does not say yet of how its run is set up."""
    notices = [Notice(text) for text in dict.fromkeys(ready.notices) if text not in log.noticed]
    return [*([Configured(ready.setup)] if ready.setup != log.setup else []), *notices]


async def opening(new: Start, files: Sequence[Attachment], ready: Ready, journal: Journal, run_id: str) -> list[Event]:
    """A new run's prompt. In a handle's first run, the SessionStart hooks have their say before it."""
    prompt, hooks, keep = new.prompt, ready.hooks, partial(kept, blobs=journal.blobs, secrets=ready.secrets)
    about = hook_input("SessionStart", ready.setup, journal.replica.root_id, run_id)
    trigger = "resume" if journal.replica.transcript.messages else "new"
    texts, failures = await advice(hooks, replace(about, trigger=trigger)) if new.first else ([], [])
    events: list[Event] = [*map(Notice, failures), *(UserMessage((TextBlock(text),), "hook") for text in texts)]
    if prompt.compact is None:
        try:
            events.append(UserMessage(await submitted(prompt.text, files, hooks, about, keep)))
        except HookError as error:
            # In the same commit, or a crash would leave a run with no prompt to be resumed.
            events.append(Result("refused", str(error), cost_usd=0.0))
    return events


async def end_session(options: Options, log: Transcript, trigger: str) -> None:
    hooks: Any = options.get("hooks")
    if hooks and log.setup:
        about = hook_input("SessionEnd", log.setup, log.session_id, log.run.id)
        for problem in (await advice(hooks, replace(about, trigger=trigger, result=log.run.result)))[1]:
            logger.warning("%s", problem)
