"""The runtime's hooks, through which the program's hooks and its `can_use_tool` decide a turn."""

from dataclasses import asdict
from typing import Any

from oarlock import Allow, Ask, Deny, Halt, Hook, HookInput, Rewrite
from oarlock.compat.claude_agent_sdk import approvals
from oarlock.compat.claude_agent_sdk.hooks import Hooks, Said
from oarlock.compat.claude_agent_sdk.messages import Json
from oarlock.compat.claude_agent_sdk.options import (
    PermissionResultAllow,
    PermissionResultDeny,
    PermissionRuleValue,
    PermissionUpdate,
    ToolPermissionContext,
)
from oarlock.compat.claude_agent_sdk.rules import FOR_THE_USER, is_named
from oarlock.compat.claude_agent_sdk.settings import Settings
from oarlock.compat.claude_agent_sdk.shapes import input_of, response_of

#: `can_use_tool` may wait for a person, and each of the program's hooks has a time-out of its own.
FOR_EVER = 1e9
_LOOKING = ("Read", "Glob", "Grep", "WebFetch", "WebSearch", "TodoWrite", "Agent", "Skill", "AskUserQuestion")


class Guards:
    def __init__(self, settings: Settings, hooks: Hooks) -> None:
        self._settings, self._hooks = settings, hooks
        #: By session: the folder that its next command starts in, once one has changed it.
        self.places: dict[str, str] = {}
        self.begin_turn()

    def begin_turn(self) -> None:
        #: By call: what was denied; and the reason, where that was for want of anyone to ask.
        self.denials: dict[str, Json] = {}
        self.unasked: dict[str, str] = {}
        #: The answers to the model's questions, by their text.
        self.answers: Json = {}
        #: Who has ended the turn: "hook" or "user".
        self.halted_by = ""
        self._before: dict[str, Said] = {}
        self._after: dict[str, Said] = {}
        #: Whether the runtime itself is in plan mode.
        self._planning = self._settings.mode == "plan"

    def native(self) -> Json:
        functions: Json = {
            "PreToolUse": [self._before_tool, self._gate],
            "PermissionRequest": [self._permission],
            "PostToolUse": [self._after_tool, self._add_context, self._halt],
            "PostToolUseFailure": [self._after_tool, self._add_context, self._halt],
        }
        others = {"UserPromptSubmit": self._prompt, "Stop": self._stop, "SubagentStop": self._stop}
        others |= {"SubagentStart": self._advise, "PreCompact": self._advise}
        functions |= {event: [function] for event, function in others.items() if event in self._hooks}
        return {event: [Hook(function, timeout=FOR_EVER) for function in listed] for event, listed in functions.items()}

    def _denied(self, call: HookInput, reason: str, halted_by: str = "") -> Deny:
        self.denials[call.call_id] = {"tool_name": call.tool, "tool_use_id": call.call_id, "tool_input": _input(call)}
        self.halted_by = self.halted_by or halted_by
        return (Halt if halted_by else Deny)(reason)

    async def _before_tool(self, call: HookInput) -> Deny | Rewrite | None:
        if self.halted_by:
            return Halt("The turn was stopped.")
        said = await self._hooks.call("PreToolUse", call, call.tool, **_about(call))
        self._before[call.call_id] = said
        if said.decision == "deny" or said.stops:
            return self._denied(call, said.reason, "hook" * said.stops)
        return None if (changed := said.specific.get("updatedInput")) is None else Rewrite(changed)

    async def _gate(self, call: HookInput) -> Allow | Deny | Ask | None:
        """By itself, as the runtime judges a changed input again, and must not call the program's hooks twice."""
        settings, tool, said = self._settings, call.tool, self._before[call.call_id]
        subject = str(call.input.get({"Agent": "subagent_type", "Skill": "skill"}.get(tool, "command"), ""))
        subject = subject or "general-purpose" * (tool == "Agent")
        server = tool.split("__")[1] if tool.startswith("mcp__") else None
        skills = settings.given.skills
        if (
            is_named(settings.rules["deny"], tool, subject)
            or (tool == "Skill" and isinstance(skills, list) and subject not in skills)
            or (server and settings.given.strict_mcp_config and server not in settings.servers)
            or (settings.mode == "plan" and not self._planning and tool not in _LOOKING)
        ):
            return self._denied(call, f"{tool} may not be used for that in this session.")
        if said.decision == "ask" or tool in FOR_THE_USER or is_named(settings.rules["ask"], tool, subject):
            return Ask(said.reason)
        if said.decision == "allow":
            return Allow()
        return Ask() if server and not approvals.runs_unasked(settings, call, "") else None

    async def _permission(self, call: HookInput) -> Allow | Deny:
        settings, callback = self._settings, self._settings.given.can_use_tool
        if call.trigger == "mode" and approvals.runs_unasked(
            settings, call, self.places.get(call.session_id, call.cwd)
        ):
            return Allow()
        offered = approvals.suggestions(call)
        said = Said()
        if settings.mode != "dontAsk":
            about = {"tool_name": call.tool, "tool_input": _input(call), "permission_suggestions": _wire(offered)}
            said = await self._hooks.call("PermissionRequest", call, call.tool, **about)
        if said.decision == "deny" or said.stops:
            return self._denied(call, said.reason, "user" * said.stops)
        if said.decision == "allow":
            updates = list(map(_update, said.specific.get("updatedPermissions") or ()))
            return self._allowed(call, PermissionResultAllow("allow", said.specific.get("updatedInput"), updates))
        if callback is None or settings.mode == "dontAsk":
            self.unasked[call.call_id] = (
                f"{call.tool} needs approval, and there is nobody to ask. {call.prompt}".strip()
            )
            return self._denied(call, self.unasked[call.call_id])
        kind, message = "permission_prompt", f"{call.tool} needs your approval."
        await self._hooks.call("Notification", call, kind, message=message, notification_type=kind)
        context = ToolPermissionContext(
            suggestions=offered,
            tool_use_id=call.call_id,
            agent_id=call.session_id if call.agent else None,
            decision_reason=call.prompt or None,
            display_name=call.tool,
            description=call.target or None,
        )
        try:
            match answer := await callback(call.tool, _input(call), context):
                case PermissionResultAllow():
                    return self._allowed(call, answer)
                case PermissionResultDeny():
                    return self._denied(call, answer.message, "user" * answer.interrupt)
            raise TypeError(f"it returned {answer!r:.100}, not a PermissionResultAllow or a PermissionResultDeny")
        except Exception as error:
            return self._denied(call, f"can_use_tool failed: {error}")

    def _allowed(self, call: HookInput, answer: PermissionResultAllow) -> Allow:
        for update in answer.updated_permissions or ():
            approvals.apply(self._settings, update)
        if call.tool == "ExitPlanMode" and self._settings.mode == "plan":
            self._settings.mode = "default"
        self._planning &= call.tool != "ExitPlanMode"
        if call.tool != "AskUserQuestion":
            return Allow(answer.updated_input)
        self.answers |= (answer.updated_input or {}).get("answers") or {}
        # Without their options, as there an answer may be any text.
        return Allow({"questions": [{"question": asked["question"]} for asked in call.input["questions"]]})

    async def _after_tool(self, call: HookInput) -> Rewrite | None:
        outcome: Json = {"error": call.output, "is_interrupt": False}
        if call.event == "PostToolUse":
            outcome = {"tool_response": response_of(call.tool, call.input, call.output)}
        said = self._after[call.call_id] = await self._hooks.call(
            call.event, call, call.tool, **_about(call), **outcome
        )
        self.halted_by = self.halted_by or "hook" * said.stops
        changed = said.specific.get("updatedToolOutput", said.specific.get("updatedMCPToolOutput"))
        return None if changed is None else Rewrite(_text_of(changed))

    async def _add_context(self, call: HookInput) -> str:
        before, after = self._before.pop(call.call_id, Said()), self._after.pop(call.call_id)
        return "\n\n".join([*before.context, *after.context, *[after.reason] * (after.decision == "deny")])

    async def _halt(self, call: HookInput) -> Halt | None:
        """Also after the call of a subagent that was halted."""
        return Halt() if self.halted_by else None

    async def _prompt(self, about: HookInput) -> Deny | str:
        said = await self._hooks.call(about.event, about, None, prompt=about.prompt)
        return Deny(said.reason) if said.decision == "deny" or said.stops else "\n\n".join(said.context)

    async def _stop(self, about: HookInput) -> Deny | None:
        fields: Json = {
            "stop_hook_active": about.sent_back > 0,
            "last_assistant_message": about.result and about.result.text,
        }
        fields |= {"agent_transcript_path": ""} if about.agent else {}
        said = await self._hooks.call(about.event, about, about.agent or None, **fields)
        return Deny(said.reason) if said.decision == "deny" and not said.stops else None

    async def _advise(self, about: HookInput) -> str:
        trigger = "manual" if about.trigger == "manual" else "auto"
        fields = {"trigger": trigger, "custom_instructions": about.prompt or None} if about.trigger else {}
        said = await self._hooks.call(about.event, about, trigger if about.trigger else about.agent, **fields)
        return "\n\n".join(said.context)


def _input(call: HookInput) -> Json:
    return input_of(call.tool, call.input)


def _about(call: HookInput) -> Json:
    return {"tool_name": call.tool, "tool_input": _input(call), "tool_use_id": call.call_id}


def _wire(updates: list[PermissionUpdate]) -> list[Json]:
    def rules(update: PermissionUpdate) -> list[Json]:
        return [{"toolName": rule.tool_name, "ruleContent": rule.rule_content} for rule in update.rules or ()]

    return [{k: v for k, v in (asdict(update) | {"rules": rules(update)}).items() if v} for update in updates]


def _update(wire: Json) -> PermissionUpdate:
    rules = [PermissionRuleValue(rule["toolName"], rule.get("ruleContent")) for rule in wire.get("rules", ())]
    fields: Json = wire | {"rules": rules}
    return PermissionUpdate(**fields)


def _text_of(output: Any) -> str:
    """From the shapes that `response_of` makes."""
    match output:
        case str():
            return output
        case [*parts]:
            return "\n".join(map(_text_of, parts))
        case {"stdout": str(text), **rest}:
            return text + str(rest.get("stderr") or "")
        case {"text": inner} | {"file": inner} | {"content": inner}:
            return _text_of(inner)
    return str(output)
