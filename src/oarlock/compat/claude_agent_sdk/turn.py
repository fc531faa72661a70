"""One run's events as the package's messages."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from oarlock import Event, Result
from oarlock.compat.claude_agent_sdk import messages, results
from oarlock.compat.claude_agent_sdk.guards import Guards
from oarlock.compat.claude_agent_sdk.ids import message_uuid, session_uuid
from oarlock.compat.claude_agent_sdk.messages import Json, Message, TextBlock, ToolUseBlock
from oarlock.compat.claude_agent_sdk.replies import Reply
from oarlock.compat.claude_agent_sdk.settings import Settings
from oarlock.compat.claude_agent_sdk.shapes import content_of, model_of, response_of, usage_of
from oarlock.protocol import events

_OPENING = ("run_started", "configured", "notice", "user")


@dataclass
class Known:
    """What the log has said so far, in any turn."""

    spending: results.Spending = field(default_factory=results.Spending)
    model: str = ""
    tools: list[str] | None = None
    notices: list[str] = field(default_factory=list)

    def learn(self, event: Event) -> None:
        inner = event.event if event.type == "child" else event
        if inner.type == "assistant" or inner.type == "spent":
            self.spending.add(inner.model, inner.usage, inner.cost_usd)
        elif event.type == "configured":
            self.model = event.setup.spec.model or ""
        elif event.type == "prefix_set":
            self.model, self.tools = event.model, [tool.name for tool in event.tools]
        elif event.type == "notice":
            self.notices.append(event.text)

    def servers(self, settings: Settings) -> list[Json]:
        """Other servers start with the first turn, and only their tools and notices tell how that went."""
        found = []
        for name, config in settings.servers.items():
            tools = [tool.split("__", 2)[2] for tool in self.tools or () if tool.startswith(f"mcp__{name}__")]
            errors = [text for text in self.notices if f"MCP server {name} " in text and not tools]
            about: Json = {"status": "failed", "error": errors[-1]} if errors else {"status": "connected"}
            if config.get("type") == "sdk":
                server = config["instance"]
                tools = [tool.name for tool in getattr(server, "tools", ())] or tools
                about["serverInfo"] = {"name": config["name"], "version": getattr(server, "version", "")}
            else:
                about |= {"config": config} | ({"status": "pending"} if self.tools is None else {})
            found.append({"name": name, **about, "tools": [{"name": tool} for tool in tools]})
        return found


class Turn:
    def __init__(self, session_id: str, settings: Settings, guards: Guards, known: Known, prompt: Any) -> None:
        self._id, self._session = session_id, session_uuid(session_id)
        self._settings, self._guards, self._known, self._prompt = settings, guards, known, prompt
        self._started, self._api_seconds, self._asked_at = time.time(), 0.0, time.time()
        self._seq = self._part = 0
        #: What comes after the init message, until that has been sent.
        self._held: list[Message] | None = []
        self._reply: Reply | None = None
        self._inputs: dict[str, Json] = {}
        #: By the call that started it: when a subagent began, and how many calls it has made.
        self._tasks: dict[str, tuple[float, int]] = {}
        self._turns, self._stop_reason, self._in_tools = 1, "", False

    def _uuid(self) -> str:
        self._part += 1
        return message_uuid(self._id, self._seq, self._part)

    def _system(self, subtype: str, kind: Any = None, **fields: Any) -> Message:
        fields |= {"uuid": self._uuid(), "session_id": self._session}
        data = {"type": "system", "subtype": subtype, **fields}
        message: Message = kind(subtype, data, **fields) if kind else messages.SystemMessage(subtype, data)
        return message

    def _user(self, content: Any, parent: str | None = None, result: Any = None) -> Message:
        self._turns += parent is None
        return messages.UserMessage(content, self._uuid(), parent, result)

    def translate(self, event: Event) -> list[Message]:
        self._seq, self._part = event.seq, 0
        self._known.learn(event)
        made = list(self._child(event) if event.type == "child" else self._own(event))
        if self._held is None:
            return made
        self._held += made
        # The tools are known once the prefix is, which is logged only when it changes.
        if event.type in _OPENING:
            return []
        made, self._held = self._held, None
        return [self._init(), *made]

    def _init(self) -> Message:
        settings, known = self._settings, self._known
        return self._system(
            "init",
            cwd=settings.cwd,
            tools=known.tools or [],
            mcp_servers=[{"name": item["name"], "status": item["status"]} for item in known.servers(settings)],
            model=model_of(known.model),
            permissionMode=settings.mode,
            agents=["general-purpose", *(settings.given.agents or ())],
            slash_commands=["compact", "clear"],
            output_style="default",
            plugins=[],
        )

    def _own(self, event: Event) -> Iterator[Message]:
        given = self._settings.given
        match event.type:
            case "text_delta" | "thinking_delta" if given.include_partial_messages:
                yield from self._streaming().delta(event.type.removesuffix("_delta"), event.text)
            case "assistant":
                self._saw(event)
                self._api_seconds += event.ts - self._asked_at
                self._stop_reason, self._in_tools = event.stop_reason, event.stop_reason == "tool_use"
                reply, self._reply = self._streaming(), None
                yield from reply.end(event) if given.include_partial_messages else reply.whole(event)
            case "step_retried":
                yield from self._withdrawn()
                delay = round(1000 * event.delay)
                yield self._system("api_retry", attempt=event.attempt, retry_delay_ms=delay, error=event.reason)
            case "tool_started" | "tool_result":
                self._asked_at = event.ts
                yield from self._called(event, None)
            case "user" if event.source == "user" and "replay-user-messages" in given.extra_args:
                yield messages.UserMessage(self._prompt, self._uuid())
            case "user" if event.source == "stop_hook":
                self._asked_at = event.ts
                yield self._user([TextBlock(f"Stop hook feedback:\n{event.text}")])
            case "compacted":
                about = {
                    "trigger": "manual" if event.trigger == "manual" else "auto",
                    "pre_tokens": event.tokens_before,
                }
                yield self._system("compact_boundary", compact_metadata=about)
            case "notice":
                yield self._system("informational", content=event.text, level="warning")
            case "result":
                yield from self._withdrawn()
                yield from self._ended(event)

    def _streaming(self) -> Reply:
        self._reply = self._reply or Reply(self._session, self._known.model, self._uuid)
        return self._reply

    def _withdrawn(self) -> Iterator[Message]:
        reply, self._reply = self._reply, None
        yield from reply.end(None) if reply else ()

    def _saw(self, event: events.AssistantMessage) -> None:
        self._inputs |= {block.id: block.input for block in event.content if block.type == "tool_call"}

    def _called(self, event: events.ToolStarted | events.ToolResult, parent: str | None) -> Iterator[Message]:
        id = event.call_id
        if event.type == "tool_started":
            self._inputs[id] = event.input
            return
        if reason := self._guards.unasked.get(id):
            yield self._system("permission_denied", tool_name=event.name, tool_use_id=id, message=reason)
        text = event.text.removeprefix("Permission denied. ") if id in self._guards.denials else event.text
        flag = event.is_error or (False if event.name == "Bash" else None)
        block = messages.ToolResultBlock(id, content_of(event.name, text, event.is_error), flag)
        input = self._inputs.pop(id, {})
        yield self._user([block], parent, f"Error: {text}" if event.is_error else response_of(event.name, input, text))

    def _child(self, outer: events.ChildEvent) -> Iterator[Message]:
        event, parent = outer.event, outer.call_id
        task: Json = {"task_id": event.session_id, "tool_use_id": parent}
        description = self._inputs.get(parent, {}).get("description") or outer.agent
        began, calls = self._tasks.setdefault(parent, (event.ts, 0))

        def used(tokens: int) -> Json:
            return {"total_tokens": tokens, "tool_uses": calls, "duration_ms": round(1000 * (event.ts - began))}

        match event.type:
            case "run_started":
                kind = messages.TaskStartedMessage
                yield self._system("task_started", kind, **task, description=description, task_type="local_agent")
            case "user" if event.source == "user":
                yield self._user([TextBlock(event.text)], parent)
            case "assistant":
                self._saw(event)
                for message in Reply(self._session, event.model, self._uuid, parent).whole(event):
                    assert isinstance(message, messages.AssistantMessage)
                    if isinstance(block := message.content[0], ToolUseBlock):
                        self._tasks[parent] = began, (calls := calls + 1)
                        about = {"description": description, "last_tool_name": block.name}
                        usage = used(event.usage.input_tokens + event.usage.output_tokens)
                        yield self._system("task_progress", messages.TaskProgressMessage, **task, **about, usage=usage)
                    if isinstance(block, ToolUseBlock) or self._settings.given.forward_subagent_text:
                        yield message
            case "tool_started" | "tool_result":
                yield from self._called(event, parent)
            case "result" if event.status != "waiting":
                status = {"success": "completed", "cancelled": "stopped"}.get(event.status, "failed")
                patch = {"status": status.replace("stopped", "killed")}
                yield self._system(
                    "task_updated", messages.TaskUpdatedMessage, task_id=event.session_id, patch=patch, **patch
                )
                usage = used(event.usage.input_tokens + event.usage.output_tokens)
                ended = {"status": status, "output_file": "", "summary": event.text, "usage": usage}
                yield self._system("task_notification", messages.TaskNotificationMessage, **task, **ended)

    def _ended(self, result: Result) -> Iterator[Message]:
        guards, spending = self._guards, self._known.spending
        in_tools = self._in_tools or bool(guards.halted_by)
        ending = results.ending_of(result, guards.halted_by, in_tools)
        if results.is_api_error(result):
            about: Json = {"error": results.error_kind(result), "session_id": self._session, "uuid": self._uuid()}
            yield messages.AssistantMessage([TextBlock(ending["result"])], "<synthetic>", **about)
        elif result.status == "cancelled" and ending["is_error"]:
            yield self._user([TextBlock(f"[Request interrupted by user{' for tool use' * in_tools}]")])
        yield messages.ResultMessage(
            duration_ms=round(1000 * (time.time() - self._started)),
            duration_api_ms=max(0, round(1000 * self._api_seconds)),
            num_turns=0 if result.status == "refused" and not result.steps else self._turns,
            session_id=self._session,
            stop_reason=None if self._stop_reason in ("", "cancelled") else self._stop_reason,
            total_cost_usd=spending.total if spending.is_known else None,
            usage=usage_of(result.usage),
            model_usage=spending.by_model(),
            permission_denials=list(guards.denials.values()),
            uuid=self._uuid(),
            **ending,
        )
