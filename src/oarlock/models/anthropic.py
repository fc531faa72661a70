"""The Anthropic Messages wire format."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from oarlock.models import sse
from oarlock.models.calls import parse_call, wire_name
from oarlock.models.contract import ModelRequest, Reply, Source
from oarlock.models.providers import anthropic_facts
from oarlock.models.schemas import declared
from oarlock.models.wire import Blobs, Json, Reader, ReportedError, Wire, in_base64, labelled, result_text, with_markers
from oarlock.protocol.codec import encode, well_formed
from oarlock.protocol.content import Block, Message, OpaqueBlock, StopReason, TextBlock, ThinkingBlock, Usage
from oarlock.protocol.errors import ConfigError, ContextFullError, ModelError

WIRE = "anthropic"
_BUDGETS = {"low": 2000, "medium": 8000, "high": 16_000, "xhigh": 24_000, "max": 31_000}
_SMALLEST_BUDGET = 1024
_STOPS: dict[str, StopReason] = {"max_tokens": "max_tokens", "pause_turn": "pause_turn", "refusal": "refusal"}


class _Delta(Struct):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    stop_reason: str | None = None


class _Event(Struct):
    type: str = "error"
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: Any = None
    usage: Json | None = None


_decoder = msgspec.json.Decoder(_Event)


class _Reader(Reader):
    def __init__(self, tool_names: Callable[[str], str]) -> None:
        super().__init__(tool_names)
        self._blocks: dict[int, tuple[Json, list[str]]] = {}
        self._usage: Json = {}
        self._stop = ""

    def feed(self, data: bytes) -> None:
        event = sse.decode(_decoder, data)
        if event.type == "content_block_delta" and (delta := event.delta):
            block, parts = self._blocks[event.index]
            if delta.text:
                self.deltas.append(("text", delta.text))
            elif delta.thinking:
                self.deltas.append(("thinking", delta.thinking))
            elif delta.signature:
                block["signature"] = delta.signature
            parts.append(delta.text or delta.thinking or delta.partial_json or "")
        elif event.type == "content_block_start" and event.content_block:
            self._blocks[event.index] = event.content_block, []
        elif event.type in ("message_start", "message_delta"):
            # The counts are cumulative, and a later event may leave some out.
            usage = event.usage or dict(event.message or {}).get("usage") or {}
            self._usage |= {name: count for name, count in usage.items() if count}
            self._stop = (event.delta and event.delta.stop_reason) or self._stop
        elif event.type == "message_stop":
            self.complete = self.closed = True
        elif event.type == "error":
            raise ReportedError(data)

    def reply(self) -> Reply:
        if self._stop == "schema_enforcement_failed":
            raise ModelError("The provider could not hold the reply to its schema.", retryable=True)
        if self._stop == "model_context_window_exceeded":
            raise ContextFullError("The model's context window filled up in the middle of its reply.")
        last = max(self._blocks, default=0)
        blocks = [self._block(*entry, index == last) for index, entry in self._blocks.items()]
        content = tuple(block for block in blocks if block != TextBlock(""))
        fresh, output, read, written = (
            int(self._usage.get(f"{name}_tokens", 0))
            for name in ("input", "output", "cache_read_input", "cache_creation_input")
        )
        usual: StopReason = "tool_use" if any(block.type == "tool_call" for block in content) else "end_turn"
        found = (block.get("content") for block, _ in self._blocks.values() if "web_search" in block["type"])
        sources = [Source(hit.get("title", ""), hit["url"]) for hits in found if isinstance(hits, list) for hit in hits]
        return Reply(
            content,
            _STOPS.get(self._stop, usual),
            Usage(fresh + read + written, output, read, written),
            sources=tuple(sources),
            searches=int(self._usage.get("server_tool_use", {}).get("web_search_requests") or 0),
        )

    def _block(self, block: Json, parts: list[str], last: bool) -> Block:
        streamed = "".join(parts)
        match block["type"]:
            case "text":
                return TextBlock(well_formed(block.get("text", "") + streamed))
            case "thinking":
                signed = {"signature": block["signature"]} if block.get("signature") else None
                return ThinkingBlock(well_formed(block.get("thinking", "") + streamed), WIRE, signed)
        arguments = streamed or encode(block.get("input") or {}).decode()
        cut_short = last and self._stop == "max_tokens"
        call = parse_call(
            str(block.get("id") or ""), self.own_name(block.get("name", "")), arguments, cut_short=cut_short
        )
        if block["type"] == "tool_use":
            return call
        return OpaqueBlock(WIRE, block | {"input": call.input} if "input" in block else block)


class AnthropicWire(Wire):
    path = "/v1/messages"
    reader = _Reader

    def headers(self) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": self.endpoint.key} if self.endpoint.key else {})

    def settings(self, request: ModelRequest) -> Json:
        id = self.endpoint.id
        limit, style, off = anthropic_facts(id, self.endpoint.config)
        limit = request.max_tokens or limit
        body: Json = {"model": id, "max_tokens": limit, "stream": True}
        if request.thinking_tokens == 0:
            if off is None:
                raise ConfigError(f"{id} always thinks, so thinking_tokens cannot be 0. Use a low `effort`.")
            body["thinking"] = {"type": off}
        elif style == "adaptive":  # It takes no budget, and thinks as much as it needs.
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
        elif asked := request.thinking_tokens:
            if not _SMALLEST_BUDGET <= asked < limit:
                raise ConfigError(
                    f"thinking_tokens must be 0, or from {_SMALLEST_BUDGET} to below max_tokens, {limit}."
                )
            body["thinking"] = {"type": "enabled", "budget_tokens": asked}
        elif request.effort and style == "budget":
            if (budget := min(_BUDGETS[request.effort], limit * 3 // 4)) < _SMALLEST_BUDGET:
                raise ConfigError(f"With `effort`, {id} needs a max_tokens of 1366 or more.")
            body["thinking"] = {"type": "enabled", "budget_tokens": budget}
        if request.effort and style != "budget":
            body["output_config"] = {"effort": request.effort}
        tools = [declared(tool, id, "input_schema") for tool in request.tools]
        if request.web_search:
            tools.append({"type": "web_search_20250305", "name": "web_search", "max_uses": 3})
        if tools:
            body["tools"] = tools
        if schema := self.output_schema(request):
            body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema["schema"]}
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, "cache_control": {"type": "ephemeral"}}]
        return body

    def add(self, tail: list[Json], message: Message, blobs: Blobs) -> None:
        role = "assistant" if message.role == "assistant" else "user"
        content = [part for block in message.content if (part := _part(block, blobs))]
        while content and content[-1]["type"] in ("thinking", "redacted_thinking"):
            content.pop()  # A message may not end on thinking.
        if tail and tail[-1]["role"] == role:
            tail[-1]["content"] += content
        elif content:
            tail.append({"role": role, "content": content})

    def marked(self, tail: list[Json]) -> list[Json]:
        return with_markers(tail)


def _part(block: Block, blobs: Blobs) -> Json | None:
    match block.type:
        case "text":
            return {"type": "text", "text": block.text} if block.text.strip() else None
        case "thinking":
            signed = block.opaque if block.wire == WIRE else None
            return {"type": "thinking", "thinking": block.text, **signed} if signed else None
        case "opaque":
            return block.data if block.wire == WIRE else None
        case "tool_call":
            return {"type": "tool_use", "id": wire_name(block.id), "name": wire_name(block.name), "input": block.input}
        case "tool_result":
            part: Json = {"type": "tool_result", "tool_use_id": wire_name(block.call_id)}
            if block.files:  # A result that is flagged as an error may hold only text.
                text = {"type": "text", "text": result_text(block.text, block.is_error)}
                return part | {"content": [text, *(_part(file, blobs) for file in block.files)]}
            part["content"] = result_text(block.text)
            return part | {"is_error": True} if block.is_error else part
        case "file":
            if block.media_type == "text/plain":
                return {"type": "text", "text": labelled(block, blobs)}
            source = {"type": "base64", "media_type": block.media_type, "data": in_base64(block, blobs)}
            if block.media_type == "application/pdf":
                return {"type": "document", "title": block.name, "source": source}
            return {"type": "image", "source": source}
