"""The hooks around a run: those that see a prompt on its way into the log, and a session's start and end."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from oarlock.protocol.content import Block, FileBlock, TextBlock
from oarlock.protocol.errors import HookError
from oarlock.protocol.events import Event, Notice, Result, UserMessage
from oarlock.protocol.fold import Transcript
from oarlock.runners.hooks import HookInput, Hooks, advice, filtered
from oarlock.runtime.options import Options
from oarlock.runtime.prompt import Prompt
from oarlock.tools.contract import Attachment

Keep = Callable[[Attachment], FileBlock]
logger = logging.getLogger("oarlock")


async def submitted(
    text: str, files: Sequence[Attachment], hooks: Hooks, about: HookInput, keep: Keep
) -> tuple[Block, ...]:
    """The message's content. Raises HookError with the reason if a hook stops it."""
    text, additions, refusal, _ = await filtered(hooks, replace(about, event="UserPromptSubmit", prompt=text), "prompt")
    if refusal is not None or not (text.strip() or files):
        raise HookError(refusal or "A UserPromptSubmit hook left nothing of the prompt.")
    texts = [*([text] if text.strip() else []), *(f"\n\n{addition}" for addition in additions)]
    return (*map(keep, files), *map(TextBlock, texts))


async def opening(
    prompt: Prompt,
    files: Sequence[Attachment],
    hooks: Hooks,
    about: HookInput,
    trigger: str | None,
    keep: Keep,
) -> list[Event]:
    """What follows `run_started`. With a `trigger`, the SessionStart hooks have their say first."""
    texts, failures = await advice(hooks, replace(about, trigger=trigger)) if trigger else ([], [])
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
        about = HookInput(event="SessionEnd", session_id=log.session_id, run_id=log.run.id, cwd=log.setup.cwd)
        for problem in (await advice(hooks, replace(about, trigger=trigger, result=log.run.result)))[1]:
            logger.warning("%s", problem)
