"""Calling the program's hooks with the package's dictionaries, and reading what they return."""

import asyncio
import logging
import re
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from oarlock import HookInput
from oarlock.compat.claude_agent_sdk.errors import ClaudeSDKError, UnsupportedError
from oarlock.compat.claude_agent_sdk.ids import session_uuid
from oarlock.compat.claude_agent_sdk.messages import Json
from oarlock.compat.claude_agent_sdk.options import HookCallback, HookMatcher
from oarlock.compat.claude_agent_sdk.settings import Settings

EVENTS = (
    *("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure", "UserPromptSubmit", "Stop"),
    *("SubagentStart", "SubagentStop", "PreCompact", "Notification"),
)
#: Of several hooks' decisions, the first of these holds.
_DECISIONS = ("deny", "ask", "allow")
_OLD_DECISIONS = {"block": "deny", "approve": "allow"}
logger = logging.getLogger("oarlock")


@dataclass
class Said:
    """What an event's hooks said, taken together. `specific` has the other keys of their `hookSpecificOutput`."""

    decision: str | None = None
    reason: str = ""
    stops: bool = False
    context: list[str] = field(default_factory=list)
    specific: Json = field(default_factory=dict)

    def add(self, output: Json) -> None:
        specific = dict(output.get("hookSpecificOutput") or {})
        decision = specific.pop("permissionDecision", None) or _OLD_DECISIONS.get(output.get("decision", ""))
        reason = specific.pop("permissionDecisionReason", None) or output.get("reason")
        if isinstance(nested := specific.pop("decision", None), dict):
            decision, reason, specific = nested.get("behavior"), nested.get("message"), specific | nested
        if decision == "defer":
            decision, reason = "deny", "A hook deferred this call, which Oarlock does not support."
        if decision and _DECISIONS.index(decision) < _DECISIONS.index(self.decision or "allow") + (not self.decision):
            self.decision, self.reason = decision, reason or ""
        if output.get("continue_", output.get("continue")) is False or specific.get("interrupt"):
            self.stops, self.reason = True, self.reason or output.get("stopReason") or ""
        self.context += filter(None, [specific.pop("additionalContext", None)])
        self.specific |= specific


class Hooks:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._matchers = {event: listed for event, listed in (settings.given.hooks or {}).items() if listed}
        self.session_id = ""
        for event, listed in self._matchers.items():
            if event not in EVENTS:
                raise UnsupportedError(f"the hook {event}")
            try:
                _ = [_matches(matcher, "") for matcher in listed]
            except re.error as error:
                raise ClaudeSDKError(f"The {event} matcher {error.pattern!r} is not valid: {error}.") from None

    def __contains__(self, event: str) -> bool:
        return event in self._matchers

    async def call(self, event: str, about: HookInput, subject: str | None, **fields: Any) -> Said:
        """All that match, side by side. `subject` is None for an event that has nothing to match."""
        said = Said()
        matchers = [m for m in self._matchers.get(event, ()) if subject is None or _matches(m, subject)]
        agent = {"agent_id": about.session_id, "agent_type": about.agent} if about.agent else {}
        data = {
            "session_id": session_uuid(self.session_id),
            "transcript_path": "",
            "cwd": about.cwd,
            "permission_mode": self._settings.mode,
            "hook_event_name": event,
            **agent,
            **fields,
        }
        id = about.call_id if about.tool else str(uuid4())
        for output in await asyncio.gather(*(_one(m, hook, data, id) for m in matchers for hook in m.hooks)):
            said.add(output)
        return said


def _matches(matcher: HookMatcher, name: str) -> bool:
    """Plain names, with | between them, match whole. Anything else is a regular expression."""
    if (pattern := matcher.matcher or "*") == "*":
        return True
    names = (name, "Task") if name == "Agent" else (name,)
    if re.fullmatch(r"[\w|, -]+", pattern):
        return not set(names).isdisjoint(re.split(r"\s*[|,]\s*", pattern.strip()))
    return any(re.search(pattern, each) for each in names)


async def _one(matcher: HookMatcher, hook: HookCallback, data: Json, id: str) -> Json:
    limit = asyncio.timeout(matcher.timeout or 60)
    try:
        async with limit:
            output = await hook(deepcopy(data), id, {"signal": None})
        Said().add(output)
        return output
    except Exception as error:
        event = data["hook_event_name"]
        logger.warning("A %s hook failed: %r", event, error)
        late = limit.expired() and event in ("PreToolUse", "UserPromptSubmit")
        blocks = late or (matcher.on_failure == "block" and not event.endswith("Stop"))
        return {"decision": "block", "reason": f"A {event} hook failed."} if blocks else {}
