"""Claude Code, on `claude-agent-sdk`. The SDK speaks the control protocol, over a process that is ours."""

import asyncio
import re
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

import claude_agent_sdk as sdk

from oarlock.protocol.errors import AuthError, ConfigError
from oarlock.protocol.events import Notice
from oarlock.runners import plain
from oarlock.runners.contract import RunContext
from oarlock.runners.installed import claude_calls
from oarlock.runners.installed.claude_launch import launch
from oarlock.runners.installed.handoff import Part
from oarlock.runners.installed.process import AgentProcess, Json
from oarlock.runners.streamed import record

#: A person may take days. This is about the most that its timers can count.
HOOK_SECONDS = 24 * 86_400
#: Earlier ones ignore `verbatim_prompts`.
OLDEST = (2, 1, 248)
_COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


class _Wire(sdk.Transport):
    def __init__(self, process: "Process") -> None:
        self._process, self.incoming = process, asyncio.Queue[Json | None]()

    async def connect(self) -> None:
        pass

    async def write(self, data: str) -> None:
        self._process.send_line(data.strip().encode())

    async def read_messages(self) -> AsyncIterator[Json]:
        while (message := await self.incoming.get()) is not None:
            yield message

    async def close(self) -> None:
        self.incoming.put_nowait(None)

    def is_ready(self) -> bool:
        return True

    async def end_input(self) -> None:
        pass


class Process(AgentProcess):
    def command(self, folder: Path) -> tuple[list[str], dict[str, str]]:
        self._wire, self._id = _Wire(self), self.resume or str(uuid.uuid4())
        self._prompt = ""
        argv, env = launch(self.agent, self.known, folder)
        return [*argv, f"--{'resume' if self.resume else 'session-id'}={self._id}"], env

    def route(self, message: Json) -> None:
        if message["type"].startswith("control_"):
            self._wire.incoming.put_nowait(message)
        elif message["type"] != "result" or _answers(message, self._prompt):
            self.deliver(message)
            if message["type"] == "result":
                self.turn_over.set()

    async def open(self, stack: AsyncExitStack) -> str:
        gate: Any = self._before_call
        agents = {
            name: sdk.AgentDefinition(
                description=agent.description,
                prompt=agent.prompt or agent.description,
                tools=None if agent.tools is None else list(agent.tools),
                disallowedTools=list(agent.disallowed_tools) or None,
                model=agent.model,
                effort=agent.effort,
                maxTurns=agent.max_turns,
            )
            for name, agent in self.agent.setup.spec.agents.items()
        }
        options = sdk.ClaudeAgentOptions(
            hooks={"PreToolUse": [sdk.HookMatcher(hooks=[gate], timeout=HOOK_SECONDS, on_failure="block")]},
            can_use_tool=self._second_thoughts,
            agents=agents or None,
            forward_subagent_text=True,
            # Or an @path in a prompt would read a file past the gate.
            verbatim_prompts=True,
        )
        self._client = sdk.ClaudeSDKClient(options, self._wire)
        stack.push_async_callback(self._client.disconnect)
        info: Json = {}
        try:
            await self._client.connect()
            info = await self._client.get_server_info() or {}
        except sdk.CLIConnectionError as error:
            if "on_failure" not in str(error):  # It would advise the user to change a hook that is ours.
                raise
        version = info.get("claude_code_version", "of this version")
        if not info.get("hooks_applied") or () < tuple(map(int, re.findall(r"\d+", version))) < OLDEST:
            raise ConfigError(
                f"Claude Code {version} is too old, or has hooks turned off, so its calls cannot be judged."
            )
        account = info.get("account") or {}
        if self.agent.setup.spec.auth == "subscription" and account.get("apiKeySource") not in (None, "none"):
            raise AuthError(f"auth is 'subscription', but Claude Code would use a key, from {account['apiKeySource']}.")
        return self._id

    async def _before_call(self, call: Json, id: str, context: Any) -> Json:
        """A hook and not `can_use_tool`, which misses the calls that Claude Code thinks safe."""
        said = await self.ask(partial(self._decide_call, call, id))
        if isinstance(said, dict):
            self._allowed[id] = said
            return _verdict("allow", updatedInput=said)
        return _verdict("deny", permissionDecisionReason=said or "The run has ended.")

    async def _decide_call(self, call: Json, id: str, ctx: RunContext) -> Json | str:
        # The hook may come just ahead of the message that says whose call it is.
        for _ in range(400):
            if id not in self._owners:
                await asyncio.sleep(0.005)
        if id not in self._owners and call.get("agent_id"):
            return "Oarlock was not told of this subagent's call, so it may not run."
        return await claude_calls.decide(self._owners.get(id, ctx), call, id, self._diffs)

    async def _second_thoughts(self, name: str, input: Json, context: sdk.ToolPermissionContext) -> Any:
        """Claude Code asks again about some calls that the gate has allowed."""
        if (allowed := self._allowed.get(context.tool_use_id or "")) is None:
            return sdk.PermissionResultDeny(message="This call was not judged, so it may not run.")
        return sdk.PermissionResultAllow(updated_input=allowed)

    async def turn(self, ctx: RunContext, parts: list[Part]) -> AsyncGenerator[plain.Plain, None]:
        #: By call: the context of the agent that made it, and of the subagent that it started.
        self._owners: dict[str, RunContext] = {}
        self._children: dict[str, RunContext] = {}
        self._allowed: dict[str, Json] = {}
        self._diffs: dict[str, str | None] = {}
        self._prompt, logged_out = str(uuid.uuid4()), False

        async def prompt() -> AsyncIterator[Json]:
            yield {
                "type": "user",
                "uuid": self._prompt,
                "message": {"role": "user", "content": list(map(_block, parts))},
            }

        await self._client.query(prompt())
        while (message := await self.next(ctx))["type"] != "result":
            own = await self._context(ctx, message.get("parent_tool_use_id"))
            for event in self._events(own, message) if own else ():
                if isinstance(event, plain.ToolResult) and (child := self._children.pop(event.id, None)):
                    await child.recorder.flush()
                    await ctx.end_child(child, "error" if event.is_error else "success")
                if own is ctx:
                    yield event
                elif own:
                    await record(own, event)
            logged_out |= own is ctx and message.get("error") == "authentication_failed"
            for notice in _notices(message):
                await ctx.emit(Notice(notice))
        yield self._usage(message)
        if message["subtype"] == "error_max_turns":
            yield plain.Stopped("max_turns")
        elif message.get("stop_reason") == "refusal":
            yield plain.Stopped("refused")
        elif message.get("is_error"):
            said = message.get("result") or "; ".join(message.get("errors") or ()) or message["subtype"]
            logged_out |= message.get("api_error_status") in (401, 403) or "/login" in said
            raise AuthError(f"Claude Code is not logged in: {said}") if logged_out else self.failed(f"failed: {said}")

    async def _context(self, ctx: RunContext, parent: str | None) -> RunContext | None:
        """None for a subagent whose call has ended."""
        if parent and parent not in self._children and (owner := self._owners.get(parent)):
            state = owner.recorder.find(parent)
            if state and state.result is None:
                input = state.started or state.call.input
                name, task = input.get("subagent_type") or "general-purpose", input.get("prompt") or state.call.name
                self._children[parent] = await owner.begin_child(state.call.id, str(name), str(task))
        return self._children.get(parent) if parent else ctx

    def _events(self, ctx: RunContext, message: Json) -> Iterator[plain.Plain]:
        if message["type"] == "stream_event":
            delta = message["event"].get("delta") or {}
            if delta.get("text") or delta.get("thinking"):
                yield plain.TextDelta(delta["text"]) if "text" in delta else plain.ThinkingDelta(delta["thinking"])
        # A message with an error is Claude Code's own, and comes again as the result.
        if message["type"] not in ("assistant", "user") or message.get("error"):
            return
        content = message["message"]["content"]
        for block in () if isinstance(content, str) else content:
            if block["type"] == "text" and message["type"] == "assistant":
                yield plain.TextBlock(block["text"])
            elif block["type"] == "tool_use":
                self._owners[block["id"]] = ctx
                yield plain.ToolCall(block["id"], block["name"], block["input"])
            elif block["type"] == "tool_result" and (id := block["tool_use_id"]) in self._owners:
                failed = bool(block.get("is_error"))
                yield plain.ToolResult(id, _text(block.get("content")), failed, None if failed else self._diffs.get(id))

    def _usage(self, result: Json) -> plain.Usage:
        """Its totals cover subagents, and count on from earlier turns, even those of other processes."""
        models = (result.get("modelUsage") or {}).values()
        totals = [sum(model.get(name) or 0 for model in models) for name in (*_COUNTS, "costUSD")]
        new = [now - then for now, then in zip(totals, self.state.get("totals", [0] * 5), strict=True)]
        if min(new) < 0 or new[1] < (result.get("usage") or {}).get("output_tokens", 0):
            new = totals  # It has lost count, as it does when it is killed.
        self.state["totals"] = totals
        return plain.Usage(new[0] + new[2] + new[3], new[1], new[2], new[3], round(new[4], 9))

    def last_words(self) -> list[plain.Plain]:
        return [self._usage(message) for message in self.unread() if message["type"] == "result"]

    async def interrupt(self) -> None:
        await self._client.interrupt()


def _answers(result: Json, prompt: str) -> bool:
    """Not the end of a turn that something else began, such as a notification, unless that took our prompt in."""
    ours = prompt in (result.get("user_message_uuid"), *(result.get("user_message_uuids") or ()))
    return ours or (result.get("origin") or {}).get("kind", "human") == "human"


def _verdict(decision: str, **more: Any) -> Json:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision, **more}}


def _block(part: Part) -> Json:
    if part.media_type is None:
        return {"type": "text", "text": part.data}
    source = {"type": "base64", "media_type": part.media_type, "data": part.data}
    return {"type": "image" if part.media_type.startswith("image/") else "document", "source": source}


def _text(content: Any) -> str:
    parts = content if isinstance(content, list) else [{"text": content or ""}]
    return "\n".join(part.get("text", f"[{part.get('type')}]") for part in parts)


def _notices(message: Json) -> Iterator[str]:
    if message.get("subtype") == "api_retry":
        yield f"Claude Code tries again: {message.get('error')}"
    for server in message.get("mcp_servers") or () if message.get("subtype") == "init" else ():
        if server.get("status") in ("failed", "needs-auth"):
            yield f"Claude Code could not start the MCP server {server['name']} ({server['status']})."
