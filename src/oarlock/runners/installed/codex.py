"""Codex, through `codex app-server`."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from oarlock.models import prices
from oarlock.models.providers import KEY_VARIABLES, PROVIDERS
from oarlock.permissions.decisions import Deny
from oarlock.protocol.content import Message, Usage
from oarlock.protocol.errors import AuthError, ConfigError, RunnerError
from oarlock.protocol.events import Notice, UserMessage
from oarlock.runners import plain
from oarlock.runners.contract import RunContext
from oarlock.runners.gate import has_callbacks
from oarlock.runners.guarded import request_tool_permission
from oarlock.runners.installed import settings
from oarlock.runners.installed.codex_calls import described, diff_of, result_of
from oarlock.runners.installed.handoff import Part, parts_of
from oarlock.runners.installed.process import AgentProcess, Json, client_info

OLDEST = (0, 100)
#: What these do would not come before the gate. With a terminal, the model could type into an allowed shell.
_UNGATED = (
    "unified_exec_tty",
    "multi_agent",
    "view_image",
    "goals",
    "apps",
    "browser_use",
    "computer_use",
    "image_generation",
)
_CALLS = ("commandExecution", "fileChange", "mcpToolCall", "webSearch")
_APPROVALS = ("item/commandExecution/requestApproval", "item/fileChange/requestApproval")
_ELICITATION = "mcpServer/elicitation/request"
_REFUSALS = ("cyberPolicy", "bioPolicy", "misalignmentPolicyViolation")
_COUNTS = ("inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens")


class Process(AgentProcess):
    def command(self, folder: Path) -> tuple[list[str], dict[str, str]]:
        self._replies: dict[int, asyncio.Future[Json]] = {}
        self._turn = ""
        return list(self.known.command[1:]), settings.environment(self.agent, self.known, KEY_VARIABLES)

    def _request(self, method: str, **params: Any) -> "asyncio.Future[Json]":
        """The whole reply, with its `result` or its `error`."""
        reply = self._replies[id := len(self._replies)] = asyncio.get_running_loop().create_future()
        self.send({"id": id, "method": method, "params": {k: v for k, v in params.items() if v is not None}})
        return reply

    async def _call(self, method: str, **params: Any) -> Json:
        if "error" in (reply := await self._request(method, **params)):
            raise RunnerError(f"it refused {method}: {reply['error'].get('message')}")
        return dict(reply["result"])

    def route(self, message: Json) -> None:
        if "method" not in message:
            if not (reply := self._replies[message["id"]]).done():
                reply.set_result(message)
        elif "id" not in message:
            if message.get("params", {}).get("threadId", self.session) == self.session:
                self.deliver(message)
                if message["method"] == "turn/completed":
                    self.turn_over.set()
        elif message["method"] in (*_APPROVALS, _ELICITATION):
            key = "action" if message["method"] == _ELICITATION else "decision"
            self.ask(partial(self._approve, message)).add_done_callback(
                lambda done: self.send({"id": message["id"], "result": {key: "accept" if done.result() else "decline"}})
            )
        else:
            self.turn_down(message)

    async def open(self, stack: AsyncExitStack) -> str:
        hello = await self._call("initialize", clientInfo=client_info())
        version = re.search(r"/(\d+)\.(\d+)", hello.get("userAgent", ""))
        if version and (0, 0) < tuple(map(int, version.groups())) < OLDEST:
            raise ConfigError(f"Codex {version[0][1:]} is too old. To upgrade it: {self.known.install}")
        self.send({"method": "initialized"})
        account = await self._call("account/read")
        if account.get("requiresOpenaiAuth") and not account.get("account"):
            raise AuthError("Codex is not logged in. Run `codex login`.")
        spec = self.agent.setup.spec
        thread = await self._call(
            "thread/resume" if self.resume else "thread/start",
            **({"threadId": self.resume, "excludeTurns": True} if self.resume else {}),
            cwd=self.agent.setup.cwd,
            model=spec.model,
            approvalPolicy="untrusted",
            approvalsReviewer="user",
            baseInstructions=spec.system_prompt,
            developerInstructions=settings.additions(self.agent) or None,
            config=self._config(),
        )
        self._model, self._provider = thread.get("model", ""), thread.get("modelProvider")
        return str(thread["thread"]["id"])

    def _config(self) -> Json:
        agent = self.agent
        config: Json = {f"features.{name}": False for name in _UNGATED}
        config |= {f"shell_environment_policy.set.{name}": "" for name in KEY_VARIABLES if name not in agent.env}
        config |= {} if agent.setup.spec.project_files else {"project_doc_max_bytes": 0}
        ruled = any(rule.effect != "allow" and rule.names("WebSearch") for rule in agent.policy.rules)
        if ruled or has_callbacks(agent) or not agent.offers("WebSearch"):
            config["web_search"] = "disabled"
        for name, server in settings.servers_of(agent).items():
            if server.type == "sse" or "." in name:
                raise ConfigError(f"Codex cannot take the MCP server {name}: it has no SSE, and no dots in names.")
            place: Json = {"command": server.command, "args": server.args, "env": server.env}
            place = {"url": server.url, "http_headers": server.headers} if server.url else place
            config[f"mcp_servers.{name}"] = place | {"default_tools_approval_mode": "prompt", "required": True}
        return config

    async def turn(self, ctx: RunContext, parts: list[Part]) -> AsyncGenerator[plain.Plain, None]:
        self._items: dict[str, Json] = {}
        self._asked: set[str] = set()
        self._steered, self._turn, model = 0, "", self._model
        # The gate takes the place of its sandbox, which would run an approved command a second time outside itself.
        unconfined = {"type": "dangerFullAccess"}
        effort = self.agent.setup.spec.effort
        self._request(
            "turn/start", threadId=self.session, input=_input(parts), effort=effort, sandboxPolicy=unconfined
        ).add_done_callback(lambda done: self.deliver({"method": "started", "params": done.result()}))
        steering = asyncio.create_task(self._pass_on_steering(ctx))
        try:
            while (message := await self.next(ctx))["method"] != "turn/completed":
                method, params = message["method"], message.get("params") or {}
                for event in self._events(ctx, method, params):
                    yield event
                if method == "thread/tokenUsage/updated" and params["turnId"] == self._turn:
                    yield await self._usage(model, params["tokenUsage"]["last"])
                elif method == "model/rerouted":
                    model = params["toModel"]
                    await ctx.emit(Notice(f"Codex uses {model} in place of {params['fromModel']}."))
                elif method == "error" and params.get("willRetry"):
                    await ctx.emit(Notice(f"Codex tries again: {params['error']['message']}"))
                elif method == "item/started" and params["item"]["type"] == "userMessage":
                    await self._log_steering(ctx, params["item"])
        finally:
            steering.cancel()
        self.left_running = bool(self._items)
        turn = message["params"]["turn"]
        error = turn.get("error") or {}
        if error.get("codexErrorInfo") in _REFUSALS:
            await ctx.emit(Notice(f"Codex refused: {error['message']}"))
            yield plain.Stopped("refused")
        elif turn["status"] != "completed":
            said = f"Codex failed: {error.get('message') or turn['status']}"
            logged_out = error.get("codexErrorInfo") == "unauthorized" or "401 Unauthorized" in said
            raise AuthError(said) if logged_out else RunnerError(said)

    def _events(self, ctx: RunContext, method: str, params: Json) -> Iterator[plain.Plain]:
        item = params.get("item") or {}
        match method, item.get("type"):
            case "started", _:
                if "error" in params:
                    raise self.failed(f"refused the turn: {params['error'].get('message')}")
                self._turn = params["result"]["turn"]["id"]
            case "item/agentMessage/delta", _:
                yield plain.TextDelta(params["delta"])
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta", _:
                yield plain.ThinkingDelta(params["delta"])
            case "item/reasoning/summaryPartAdded", _ if params["summaryIndex"]:
                yield plain.ThinkingDelta("\n\n")
            case "item/commandExecution/outputDelta" | "item/mcpToolCall/progress", _:
                if (state := ctx.recorder.find(params["itemId"])) and state.result is None:
                    ctx.show(state.call.id, params["delta"] if "delta" in params else f"{params['message']}\n")
            case "item/completed", "agentMessage":
                yield plain.TextBlock(item["text"])
            case "item/started", kind if kind in _CALLS:
                self._items[item["id"]] = item
                if kind != "webSearch":  # Its query comes with its end.
                    yield plain.ToolCall(item["id"], *described(self.agent, item)[:2])
            case "item/completed", kind if self._items.pop(item.get("id", ""), None):
                name, input, access = described(self.agent, item)
                if kind == "webSearch":
                    yield plain.ToolCall(item["id"], name, input)
                yield result_of(item)
                if item["id"] not in self._asked and item.get("status") != "declined" and not item.get("error"):
                    settings.check_unasked(ctx, name, input, access)

    async def _approve(self, message: Json, ctx: RunContext) -> bool:
        params, id = message["params"], message["params"].get("itemId")
        if message["method"] == _ELICITATION:
            about = params.get("_meta") or {}
            if about.get("codex_approval_kind") != "mcp_tool_call":
                return False
            fitting = [
                key
                for key, item in self._items.items()
                if key not in self._asked and item.get("server") == params["serverName"]
                if (item["arguments"] or {}) == (about.get("tool_params") or {}) and item["tool"] in params["message"]
            ]
            id = next(iter(fitting), None)
        if params.get("command"):  # A part of a command, or input to one, is asked about in its own words.
            item = {"type": "commandExecution", "command": params["command"], "cwd": params.get("cwd")}
        elif (item := self._items.get(id)) is None:  # type: ignore[assignment]
            return False
        name, input, access = described(self.agent, item)
        own = id in self._items and id not in self._asked
        self._asked.add(id)
        call_id = id if own else f"{id}-{message['id']}"
        said = await request_tool_permission(ctx, name, input, call_id=call_id, access=access, diff=diff_of(item))
        if not own and (state := ctx.recorder.find(call_id)):
            await ctx.recorder.settle(state, "Allowed.", False)
        if isinstance(said, Deny):  # Its protocol has no place for a reason.
            await self._steer([Part(f"About your {name} call: {said.reason}")])
        return not isinstance(said, Deny)

    async def _steer(self, parts: list[Part], id: str | None = None) -> bool:
        turn = {"threadId": self.session, "expectedTurnId": self._turn}
        return "result" in await self._request("turn/steer", **turn, input=_input(parts), clientUserMessageId=id)

    async def _pass_on_steering(self, ctx: RunContext) -> None:
        """What Codex does not take in time stays in the log, and becomes the next turn."""
        with suppress(ConfigError):
            while True:
                changed = ctx.changed()
                for said in [said for said in ctx.transcript.run.steering if said.seq > self._steered and self._turn]:
                    self._steered = said.seq
                    if not await self._steer(await parts_of(ctx, Message("user", said.content)), str(said.seq)):
                        return
                await asyncio.wait([changed], timeout=None if self._turn else 0.05)

    async def _log_steering(self, ctx: RunContext, item: Json) -> None:
        waiting = ctx.transcript.run.steering
        if waiting and item.get("clientId") == str(waiting[0].seq) and not ctx.transcript.calls:
            await ctx.recorder.flush()
            await ctx.emit(UserMessage(waiting[0].content, "steer"))

    async def _usage(self, model: str, counts: Json) -> plain.Usage:
        used, cost = [counts.get(name) or 0 for name in _COUNTS], None
        if self._provider == "openai":
            key = "openai", PROVIDERS["openai"].base_url, model
            cost = (prices.cached(key) or await asyncio.to_thread(prices.look_up, key)).cost(Usage(*used))
        return plain.Usage(used[0], used[1], used[2], used[3], cost)

    async def interrupt(self) -> None:
        self._request("turn/interrupt", threadId=self.session, turnId=self._turn)


def _input(parts: list[Part]) -> list[Json]:
    for part in parts:
        if part.media_type == "application/pdf":
            raise ConfigError(f"Codex takes no PDF, such as {part.name}.")
    return [
        {"type": "image", "url": f"data:{part.media_type};base64,{part.data}"}
        if part.media_type
        else {"type": "text", "text": part.data}
        for part in parts
    ]
