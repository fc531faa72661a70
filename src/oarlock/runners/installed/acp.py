"""Any agent that speaks the Agent Client Protocol, on the official package."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import acp
from acp import schema

from oarlock.models.providers import KEY_VARIABLES
from oarlock.permissions.decisions import Deny
from oarlock.protocol.access import Access
from oarlock.protocol.errors import AuthError, ConfigError, RunnerError, ToolError
from oarlock.runners import plain
from oarlock.runners.contract import RunContext
from oarlock.runners.guarded import request_tool_permission
from oarlock.runners.installed import settings
from oarlock.runners.installed.acp_calls import access_of, diff_of, named, output_of, paths_of, text_of
from oarlock.runners.installed.catalog import ACP_TOOLS
from oarlock.runners.installed.handoff import Part
from oarlock.runners.installed.process import AgentProcess, Json, client_info
from oarlock.tools.process import find_program

AUTH_REQUIRED = -32000
MAX_FOLLOW_UPS = 20
#: How long a request waits for the update that says what its call is about.
DETAILS_SECONDS = 0.5


class _Wire:
    """The package's side of the process. Ours reads the lines, so that garbage and order are handled as for all."""

    def __init__(self, process: "Process") -> None:
        self._process, self.incoming = process, asyncio.Queue[Json | None]()

    async def send(self, message: Json) -> None:
        self._process.send(message)

    async def receive(self) -> Json | None:
        return await self.incoming.get()

    async def close(self) -> None:
        self.incoming.put_nowait(None)


class _Client:
    """It offers no files and no terminal: the agent uses its own."""

    def __init__(self, process: "Process") -> None:
        self._process = process

    async def request_permission(self, tool_call: Any, options: list[Any], **rest: Any) -> Any:
        call = tool_call.model_dump(mode="json", by_alias=True, exclude_none=True)
        allowed = await self._process.ask(partial(self._process.approve, call))
        # Never "always": the agent would stop asking, and the gate with it.
        kinds = () if allowed is None else ("allow_once",) if allowed else ("reject_once",)
        chosen = next((schema.AllowedOutcome(option_id=o.option_id) for o in options if o.kind in kinds), None)
        return schema.RequestPermissionResponse(outcome=chosen or schema.DeniedOutcome())


class Process(AgentProcess):
    def command(self, folder: Path) -> tuple[list[str], dict[str, str]]:
        self._wire = _Wire(self)
        self._calls: dict[str, Json] = {}
        return list(self.known.command[1:]), settings.environment(self.agent, self.known, KEY_VARIABLES)

    def route(self, message: Json) -> None:
        method = message.get("method")
        if method == "session/update":
            if message["params"]["sessionId"] == self.session:
                self.deliver(message["params"]["update"])
        elif method in (None, "session/request_permission", "$/cancel_request"):
            if method or isinstance(message["id"], int | str):
                self._wire.incoming.put_nowait(message)
        elif "id" in message:  # The package would answer some of these with a result of null.
            self.turn_down(message)

    async def open(self, stack: AsyncExitStack) -> str:
        client: Any = _Client(self)
        self._agent = acp.connect_to_agent(client, self._wire)
        stack.push_async_callback(self._agent.close)
        hello = await self._agent.initialize(acp.PROTOCOL_VERSION, client_info=schema.Implementation(**client_info()))
        if hello.protocol_version != acp.PROTOCOL_VERSION:
            raise ConfigError(f"{self.known.title} speaks ACP {hello.protocol_version}, not {acp.PROTOCOL_VERSION}.")
        self._hello, self._can = hello, (hello.agent_capabilities or schema.AgentCapabilities()).model_dump()
        try:
            return await self._open_session()
        except acp.RequestError as error:
            raise self._refusal(error) from None

    def _has(self, *path: str) -> bool:
        found: Any = self._can
        for name in path:
            found = (found or {}).get(name)
        return found not in (None, False)

    async def _open_session(self) -> str:
        spec = self.agent.setup.spec
        place: Json = {"cwd": self.agent.setup.cwd, "mcp_servers": list(self._servers())}
        if spec.system_prompt is not None:
            if not self._has("session_capabilities", "system_prompt", "mode", "override"):
                raise ConfigError(f"{self.known.title} cannot honour system_prompt. It takes append_system_prompt.")
            text = schema.TextContentBlock(text=spec.system_prompt)
            place["system_prompt"] = schema.SystemPrompt(mode="override", content=[text])
        if self.agent.setup.add_dirs and self._has("session_capabilities", "additional_directories"):
            place["additional_directories"] = list(self.agent.setup.add_dirs)
        opened: Any
        if self.resume is None:
            opened = await self._agent.new_session(**place)
        elif self._has("load_session"):
            opened = await self._agent.load_session(session_id=self.resume, **place)
        elif self._has("session_capabilities", "resume"):
            opened = await self._agent.resume_session(session_id=self.resume, **place)
        else:
            raise RunnerError("it cannot load a session")
        session = str(self.resume or opened.session_id)
        if spec.model:
            choice = next((option for option in opened.config_options or () if option.category == "model"), None)
            models = [m.value for g in (choice.options if choice else ()) for m in getattr(g, "options", [g])]
            if choice is None or spec.model not in models:
                offered = ", ".join(models) or "no choice"
                raise ConfigError(f"{self.known.title} cannot honour the model {spec.model}. It offers: {offered}.")
            await self._agent.set_config_option(config_id=choice.id, session_id=session, value=spec.model)
        return session

    def _servers(self) -> Iterator[Any]:
        for name, server in settings.servers_of(self.agent).items():
            kind = "sse" if server.type == "sse" else "http"
            pairs: Any = [{"name": key, "value": value} for key, value in (server.env | server.headers).items()]
            if server.command:
                # ACP wants an absolute path.
                given = (
                    os.path.join(self.agent.setup.cwd, server.command) if os.sep in server.command else server.command
                )
                program = find_program(given, {**self.agent.env, **server.env}) or given
                yield schema.McpServerStdio(name=name, command=program, args=list(server.args), env=pairs)
            elif self._has("mcp_capabilities", kind):
                shape = schema.SseMcpServer if kind == "sse" else schema.HttpMcpServer
                yield shape(name=name, url=server.url or "", headers=pairs)
            else:
                raise ConfigError(
                    f"{self.known.title} cannot honour the MCP server {name}: it has no {kind} transport."
                )

    def _refusal(self, error: acp.RequestError) -> Exception:
        if error.code != AUTH_REQUIRED:
            return RunnerError(f"{error}{f' {error.data}' if error.data else ''}"[:2000])
        ways = "; ".join(method.description or method.name for method in self._hello.auth_methods or ())
        return AuthError(f"{self.known.title} is not logged in ({error}). {ways}".strip())

    def _block(self, part: Part) -> Any:
        if part.media_type is None:
            return schema.TextContentBlock(text=part.data)
        is_image = part.media_type.startswith("image/")
        if not self._has("prompt_capabilities", "image" if is_image else "embedded_context"):
            raise ConfigError(f"{self.known.title} takes no {part.media_type}, such as {part.name}.")
        if is_image:
            return schema.ImageContentBlock(data=part.data, mime_type=part.media_type)
        file = schema.BlobResourceContents(blob=part.data, mime_type=part.media_type, uri=f"attachment:{part.name}")
        return schema.EmbeddedResourceContentBlock(resource=file)

    async def turn(self, ctx: RunContext, parts: list[Part]) -> AsyncGenerator[plain.Plain, None]:
        self._calls = {}
        self._decided: dict[str, tuple[Json, bool]] = {}
        # ACP has no place for these but the prompt.
        blind = bool(self.known.untrusted_env) and not settings.loads_project(self.agent)
        if (extra := settings.additions(self.agent, with_instructions=blind)) != self.state.get("told", ""):
            parts = [Part(f"<instructions>\n{extra or 'The earlier ones no longer hold.'}\n</instructions>\n"), *parts]
        for _ in range(MAX_FOLLOW_UPS):
            self._denial: str | None = None
            #: The id of the message that it is in the middle of.
            self._message: str | None = None
            spent = self.state.get("cost", 0)
            self.turn_over.clear()
            prompting = asyncio.create_task(self._agent.prompt(self.session, list(map(self._block, parts))))
            prompting.add_done_callback(self._answered)
            while update := await self.next(ctx):
                for event in self._events(ctx, update):
                    yield event
            try:
                reply = prompting.result()
            except acp.RequestError as error:
                refusal = self._refusal(error)
                raise (self.failed(f"failed: {refusal}") if isinstance(refusal, RunnerError) else refusal) from None
            except (ConnectionError, ValueError) as error:
                raise self.failed(f"gave no valid answer ({error})") from None
            self.state["told"] = extra
            yield _usage(reply.usage, self.state.get("cost", 0) - spent)
            if reply.stop_reason != "end_turn" or self._denial is None:
                break
            # Some agents stop at a denial, and none can be told its reason.
            parts = [Part(f"{self._denial} Go on without that call.")]
        if reply.stop_reason in ("refusal", "max_turn_requests"):
            yield plain.Stopped("refused" if reply.stop_reason == "refusal" else "max_turns")
        elif reply.stop_reason != "end_turn":
            yield plain.Error(f"{self.known.title} ended its turn early: {reply.stop_reason}.")

    def _answered(self, prompting: "asyncio.Task[Any]") -> None:
        # A lost connection is the process's to report.
        if not prompting.cancelled() and not isinstance(prompting.exception(), ConnectionError):
            self.deliver({})
            self.turn_over.set()

    def _events(self, ctx: RunContext, update: Json) -> Iterator[plain.Plain]:
        match update["sessionUpdate"]:
            case "agent_message_chunk" if text := text_of(update["content"]):
                before, self._message, self._denial = self._message, update.get("messageId"), None
                yield plain.TextDelta(f"\n\n{text}" if before and self._message not in (None, before) else text)
            case "agent_thought_chunk" if text := update["content"].get("text"):
                yield plain.ThinkingDelta(text)
            case "usage_update" if (cost := update.get("cost")) and cost["currency"] == "USD":
                self.state["cost"] = cost["amount"]
            case "tool_call" | "tool_call_update":
                yield from self._progress(ctx, self._merged(update))

    def _merged(self, update: Json) -> Json:
        self._message = None
        call = self._calls.setdefault(update["toolCallId"], {"first": update.get("title")})
        call.update({key: value for key, value in update.items() if value})
        return call

    def _progress(self, ctx: RunContext, call: Json) -> Iterator[plain.Plain]:
        """A call is logged when it asks or ends. Before that its input may be only half there."""
        id, status = call["toolCallId"], call.get("status")
        if status not in ("completed", "failed") or call.get("ended"):
            return
        call["ended"] = True
        name, input = named(self.agent, call)
        yield plain.ToolCall(id, name, input)
        yield plain.ToolResult(id, output_of(call), status == "failed", diff_of(call))
        if id not in self._decided and status == "completed" and name in ACP_TOOLS.values():
            access = Access("guarded")
            with suppress(ToolError):
                access = access_of(self.agent, name, input, call)
            settings.check_unasked(ctx, name, input, access)

    async def approve(self, asked: Json, ctx: RunContext) -> bool:
        id, raw = asked["toolCallId"], asked.get("rawInput") or {}
        if id in self._decided and self._decided[id][0] == raw:
            return self._decided[id][1]
        again, call = id in self._decided, self._calls.get(id, {})
        self._decided[id] = raw, False
        # The updates know the call's kind and input better than the request does.
        better = ("kind", "rawInput") if call.get("status") == "in_progress" and not again else ()
        call = self._merged(asked | {key: call[key] for key in better if key in call})
        for _ in range(10 if call.get("kind") in ("read", "edit") else 0):
            await asyncio.sleep(0 if paths_of(call) else DETAILS_SECONDS / 10)
        name, input = named(self.agent, call)

        def access(given: Json) -> Access:
            if given != input:
                raise ToolError("A guard changed the input, which ACP cannot pass on.")
            return access_of(self.agent, name, input, call)

        call_id = f"{id}-again" if again else id
        said = await request_tool_permission(ctx, name, input, call_id=call_id, access=access, diff=diff_of(call))
        if again and (state := ctx.recorder.find(call_id)):
            await ctx.recorder.settle(state, "Allowed.", False)
        self._denial = said.reason if isinstance(said, Deny) else None
        self._decided[id] = raw, not isinstance(said, Deny)
        return self._decided[id][1]

    def is_working(self, ctx: RunContext) -> bool:
        return super().is_working(ctx) or any(call.get("status") == "in_progress" for call in self._calls.values())

    def last_words(self) -> list[plain.Plain]:
        """A call that it began without asking is not in the log yet."""
        running = (call for call in self._calls.values() if call.get("status") == "in_progress")
        unasked = [call for call in running if call["toolCallId"] not in self._decided]
        return [
            event
            for call in unasked
            for event in (
                plain.ToolCall(call["toolCallId"], *named(self.agent, call)),
                plain.ToolResult(call["toolCallId"], "The turn ended before this call did.", True),
            )
        ]

    async def interrupt(self) -> None:
        await self._agent.cancel(self.session)


def _usage(usage: schema.Usage | None, cost: float) -> plain.Usage:
    """An agent reports 0 for a model that it has no price for."""
    read, written = (usage.cached_read_tokens or 0, usage.cached_write_tokens or 0) if usage else (0, 0)
    counts = (
        (usage.input_tokens + read + written, usage.output_tokens + (usage.thought_tokens or 0)) if usage else (0, 0)
    )
    return plain.Usage(*counts, read, written, cost if cost > 0 else None)
