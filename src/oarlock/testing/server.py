"""A scripted model behind a loopback HTTP server that is as strict as a real provider."""

import asyncio
import json
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from oarlock.protocol.codec import well_formed
from oarlock.protocol.content import Message
from oarlock.testing.script import Action, Cut, Fail, Player, Raw, Script, Stall, Turn, tokens
from oarlock.testing.wires import anthropic, chat, responses
from oarlock.testing.wires.common import BadRequest, ServerWire, check_pairing, event

if TYPE_CHECKING:
    from aiohttp import web

_WIRES: dict[str, ServerWire] = {"/v1/messages": anthropic, "/v1/chat/completions": chat, "/v1/responses": responses}


@dataclass(frozen=True)
class ServerRequest:
    """A request that the server accepted. `system`, `tool_names` and `messages` are the same on every wire format."""

    path: str
    headers: Mapping[str, str]
    body: dict[str, Any]
    system: str
    tool_names: list[str]
    messages: list[Message]


class ModelServer:
    """Serves while it is entered, on a thread of its own. `env` points any process's clients at it.

    `requests` holds what it accepted, and `refused` why it refused the rest. `api_key=None` lets anyone in.
    """

    def __init__(
        self, script: Script, *, api_key: str | None = "scripted-key", context_window: int | None = None
    ) -> None:
        self._player = Player(script)
        self._key, self._window = api_key, context_window
        self.requests: list[ServerRequest] = []
        self.refused: list[str] = []

    def __enter__(self) -> Self:
        ready: Future[int] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        self.url = f"http://127.0.0.1:{ready.result()}"
        self.env: dict[str, str] = {}
        for vendor, path in (("ANTHROPIC", ""), ("OPENAI", "/v1"), ("OPENROUTER", "/v1")):
            self.env |= {f"{vendor}_API_KEY": self._key or "unused", f"{vendor}_BASE_URL": self.url + path}
        return self

    def __exit__(self, *exc: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self, ready: Future[int]) -> None:
        from aiohttp import web

        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=64 << 20)
        app.add_routes(web.post(path, self._handle) for path in _WIRES)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        try:
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
            ready.set_result(runner.addresses[0][1])
            await self._stop.wait()
        except OSError as error:
            ready.set_exception(error)
        finally:
            await runner.cleanup()

    async def _handle(self, request: "web.Request") -> "web.StreamResponse":
        from aiohttp import web

        wire, data = _WIRES[request.path], await request.read()
        try:
            accepted = self._accept(request, wire, data)
        except _Refused as refusal:
            self.refused.append(refusal.args[1])
            return web.json_response(wire.error(*refusal.args), status=refusal.args[0])
        self.requests.append(accepted)
        action: Action
        try:
            action = await self._player.next(accepted, tokens(len(data)))
        except Exception as error:
            action = Fail(400, f"The script raised {error!r}")
        model = accepted.body["model"]
        if isinstance(action, Fail) and not action.after_text:
            body = wire.error(action.status, action.message)
            return web.json_response(body, status=action.status, headers=action.headers)
        if isinstance(action, Turn) and not accepted.body.get("stream"):
            return web.json_response(wire.whole(action, model))
        raw = action if isinstance(action, Raw) else _streamed(wire, action, model)
        response = web.StreamResponse(status=raw.status, headers=raw.headers)
        with suppress(ConnectionError):
            await response.prepare(request)
            for chunk in raw.chunks:
                await response.write(chunk)
                await asyncio.sleep(raw.delay)
        if isinstance(action, Stall):
            await self._stop.wait()
        if isinstance(action, Cut) and request.transport:
            await asyncio.sleep(0.02)  # A client drops what it has not yet read when it sees the connection break.
            request.transport.close()
        return response

    def _accept(self, request: "web.Request", wire: ServerWire, data: bytes) -> ServerRequest:
        headers = {name.lower(): value for name, value in request.headers.items()}
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self._key not in (None, key):
            raise _Refused(401, "invalid API key")
        if self._window and (used := tokens(len(data))) > self._window:
            raise _Refused(400, wire.CONTEXT_FULL.format(used=used, limit=self._window))
        try:
            body = json.loads(data)
            json.dumps([body, body["model"]], ensure_ascii=False).encode()  # Providers refuse a lone surrogate.
            system, tool_names, messages = wire.read(body)
            check_pairing(messages)
        except BadRequest as error:
            raise _Refused(400, str(error)) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise _Refused(400, f"Malformed request: {type(error).__name__}: {error}") from None
        return ServerRequest(request.path, headers, body, system, tool_names, messages)


class _Refused(Exception):
    """Its arguments are a status and a message."""


def _streamed(wire: ServerWire, action: Turn | Fail | Cut | Stall, model: str) -> Raw:
    if isinstance(action, Turn):
        # Thinking is signed, so it has to come back exactly.
        turn = replace(action, thinking=well_formed(action.thinking))
        chunks = [*wire.opening(turn, model), *wire.closing(turn, model)]
        return Raw(chunks if turn.delay else [b"".join(chunks)], delay=turn.delay)
    ending = [event(wire.error(action.status, action.message))] if isinstance(action, Fail) else []
    return Raw([*wire.opening(Turn(action.after_text), model), *ending])
