"""Hooks: the caller's functions, called at fixed points of a run."""

import asyncio
import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from oarlock.permissions.decisions import Allow, Deny, Halt, Rewrite
from oarlock.protocol.errors import HookError
from oarlock.protocol.events import Result
from oarlock.protocol.spec import Setup
from oarlock.runners.callbacks import call_back, describe, name_of

ToolHookEvent = Literal["PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure"]
AgentHookEvent = Literal["SubagentStart", "SubagentStop"]
HookEvent = Literal[
    ToolHookEvent, AgentHookEvent, "UserPromptSubmit", "Stop", "PreCompact", "SessionStart", "SessionEnd"
]


class HookInput(Struct, frozen=True, kw_only=True):
    """What a hook is given. The fields that do not fit its event are empty."""

    event: HookEvent
    session_id: str
    run_id: str
    cwd: str
    metadata: dict[str, str] = {}
    #: The subagent's name; empty for the session's own agent.
    agent: str = ""
    call_id: str = ""
    tool: str = ""
    input: dict[str, Any] = {}
    #: What a call that would be asked about touches: a path with its links resolved, a command or a URL.
    target: str = ""
    output: str = ""
    prompt: str = ""
    #: What the run would end with.
    result: Result | None = None
    #: How often a hook has sent this run back to work.
    sent_back: int = 0
    trigger: str = ""


def hook_input(event: HookEvent, setup: Setup, session_id: str, run_id: str) -> HookInput:
    return HookInput(event=event, session_id=session_id, run_id=run_id, cwd=setup.cwd, metadata=setup.metadata)


class Hook(Struct, frozen=True):
    """`matcher` is a regular expression for the whole name of the tool or subagent, or for the trigger."""

    function: Callable[[HookInput], Any]
    matcher: str | None = None
    timeout: float = 60.0

    @property
    def name(self) -> str:
        return name_of(self.function)


HookLike = Hook | Callable[[HookInput], Any]
Hooks = Mapping[str, Sequence[Hook]]


def matching(hooks: Hooks, data: HookInput) -> Iterator[Hook]:
    subject = data.tool or (data.agent if data.event.startswith("Subagent") else data.trigger)
    return (hook for hook in hooks.get(data.event, ()) if not hook.matcher or re.fullmatch(hook.matcher, subject))


async def call_hook(hook: Hook, data: HookInput, *kinds: type) -> Any:
    """What it returned: None, or one of `kinds`. True and False become Allow and Deny. Raises HookError."""
    try:
        async with asyncio.timeout(hook.timeout) as limit:
            said = await call_back(hook.function, copy.deepcopy(data))
    except (Exception, SystemExit) as error:
        cause = f"it took more than {hook.timeout:g} s" if limit.expired() else describe(error)
        raise HookError(f"The {data.event} hook {hook.name} failed: {cause}") from error
    if isinstance(said, bool):
        said = Allow() if said else Deny()
    if said is None or isinstance(said, kinds):
        return said
    wanted = ", ".join(["None", *(kind.__name__ for kind in kinds)])
    raise HookError(f"The {data.event} hook {hook.name} returned {said!r:.200}; it may return {wanted}.")


class Passed(NamedTuple):
    """A text after its hooks, what they add to it, and why one of them stopped it."""

    text: str
    additions: list[str]
    refusal: str | None = None
    halts: bool = False


async def filtered(hooks: Hooks, data: HookInput, field: Literal["prompt", "output"]) -> Passed:
    """Pass a prompt or a tool's output through each hook in turn. One that fails stops it."""
    text, additions, halts = getattr(data, field), [], False
    for hook in matching(hooks, data):
        try:
            said = await call_hook(hook, replace(data, **{field: text}), str, Rewrite, Allow, Deny)
        except HookError as error:
            return Passed("", [], str(error))
        if isinstance(said, Halt) and field == "output":
            halts = True
        elif isinstance(said, Deny):
            return Passed("", [], said.reason or f"The {data.event} hook {hook.name} refused it.")
        if isinstance(said, Rewrite):
            if not isinstance(text := said.value, str):
                return Passed("", [], f"The {data.event} hook {hook.name} must Rewrite with a str.")
        elif isinstance(said, str) and said.strip():
            additions.append(said)
    return Passed(text, additions, None, halts)


async def advice(hooks: Hooks, data: HookInput) -> tuple[list[str], list[str]]:
    """From hooks that guard nothing: the texts that they add, and their failures."""
    texts, failures = [], []
    for hook in matching(hooks, data):
        try:
            if (said := await call_hook(hook, data, str)) and said.strip():
                texts.append(said)
        except HookError as error:
            failures.append(str(error))
    return texts, failures


async def objection(hooks: Hooks, data: HookInput) -> str | None:
    """Why the agent may not stop yet. Raises HookError."""
    for hook in matching(hooks, data):
        said = await call_hook(hook, data, str, Allow, Deny)
        if isinstance(said, Halt):
            return None
        if isinstance(said, Deny) or (isinstance(said, str) and said.strip()):
            return said if isinstance(said, str) else said.reason.strip() or "The work is not finished. Go on."
    return None
