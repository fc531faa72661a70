"""The OpenAI Responses wire format. The history stays on our side, with its encrypted reasoning."""

import re
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from oarlock.models import sse
from oarlock.models.calls import parse_call, wire_name
from oarlock.models.contract import ModelRequest, Reply, Source
from oarlock.models.schemas import declared
from oarlock.models.wire import Blobs, Json, Reader, ReportedError, Wire, data_url, labelled, result_text
from oarlock.protocol.codec import encode, well_formed
from oarlock.protocol.content import Block, FileBlock, Message, OpaqueBlock, StopReason, TextBlock, ThinkingBlock, Usage

WIRE = "responses"
_DELTAS: dict[str, Literal["text", "thinking"]] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
}


class _Event(Struct):
    type: str = "error"
    delta: Any = None
    summary_index: int | None = None
    item: Json | None = None
    response: Json | None = None


_decoder = msgspec.json.Decoder(_Event)


class _Reader(Reader):
    def __init__(self, tool_names: Callable[[str], str]) -> None:
        super().__init__(tool_names)
        self._items: list[Json] = []
        self._response: Json = {}
        self._stop: StopReason | None = None

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.closed = True
            return
        event = sse.decode(_decoder, data)
        if kind := _DELTAS.get(event.type):
            if event.delta:
                self.deltas.append((kind, str(event.delta)))
        elif event.type == "response.reasoning_summary_part.added" and event.summary_index:
            self.deltas.append(("thinking", "\n\n"))
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif event.type in ("response.completed", "response.incomplete"):
            self._response = event.response or {}
            self.complete = self.closed = True
            details = self._response.get("incomplete_details") or {}
            if details.get("reason") or event.type == "response.incomplete":
                self._stop = "refusal" if details.get("reason") == "content_filter" else "max_tokens"
        elif event.type == "response.failed":
            raise ReportedError(encode({"error": (event.response or {}).get("error") or "The response failed"}))
        elif event.type == "error":
            raise ReportedError(data)

    def reply(self) -> Reply:
        items, stop = self._response.get("output") or self._items, self._stop
        content: list[Block] = []
        sources: list[Source] = []
        for item in items:
            parts = item.get("content") or []
            if item["type"] == "reasoning":
                kept = {
                    name: item[name] for name in ("id", "summary", "content", "encrypted_content") if item.get(name)
                }
                text = "\n\n".join(part["text"] for part in item.get("summary") or parts)
                # With nothing stored at the provider, an item can only come back with its reasoning inside.
                content.append(
                    ThinkingBlock(well_formed(text), WIRE, kept if parts or "encrypted_content" in kept else None)
                )
            elif item["type"] == "function_call":
                cut_short = stop == "max_tokens" and item is items[-1]
                name, arguments = self.own_name(item["name"]), item.get("arguments") or ""
                content.append(parse_call(item.get("call_id") or "", name, arguments, cut_short=cut_short))
            elif item["type"] == "message":
                stop = "refusal" if any(part["type"] == "refusal" for part in parts) else stop
                if text := "".join(part.get("text") or part.get("refusal") or "" for part in parts):
                    content += [OpaqueBlock(WIRE, {"phase": item["phase"]})] if item.get("phase") else []
                    content.append(TextBlock(well_formed(text)))
                cited = (note for part in parts for note in part.get("annotations") or () if note.get("url"))
                sources += [Source(note.get("title") or "", note["url"]) for note in cited]
        used = self._response.get("usage") or {}
        cache = used.get("input_tokens_details") or {}
        counts = used.get("input_tokens"), used.get("output_tokens"), cache.get("cached_tokens")
        usage = Usage(*(int(count or 0) for count in (*counts, cache.get("cache_write_tokens"))))
        usual: StopReason = "tool_use" if any(block.type == "tool_call" for block in content) else "end_turn"
        # Opening a page and looking through it are calls too, but carry no fee.
        actions = (item.get("action") or {} for item in items if item["type"] == "web_search_call")
        searches = sum(action.get("type", "search") == "search" for action in actions)
        return Reply(tuple(content), stop or usual, usage, sources=tuple(sources), searches=searches)


class ResponsesWire(Wire):
    path = "/responses"
    reader = _Reader
    history_key = "input"

    def settings(self, request: ModelRequest) -> Json:
        endpoint = self.endpoint
        body: Json = {"model": endpoint.id, "stream": True, "store": False}
        if request.system.strip():
            body["instructions"] = request.system
        if limit := request.max_tokens or endpoint.config.max_tokens:
            body["max_output_tokens"] = limit
        style = endpoint.config.thinking
        reasons = request.effort or style == "adaptive" or re.match(r"o\d|gpt-([5-9]|\d\d\b)(?!.*-chat)", endpoint.id)
        reasoning = {"summary": "auto"} if reasons and style != "none" else {}
        if request.effort:
            reasoning["effort"] = request.effort
        if reasoning:
            body |= {"include": ["reasoning.encrypted_content"], "reasoning": reasoning}
        tools: list[Json] = [{"type": "web_search"}] if request.web_search else []
        tools += ({"type": "function", **declared(tool, endpoint.id), "strict": False} for tool in request.tools)
        if tools:
            body["tools"] = tools
        if schema := self.output_schema(request):
            body["text"] = {"format": {"type": "json_schema", "name": "output", **schema}}
        return body

    def add(self, tail: list[Json], message: Message, blobs: Blobs) -> None:
        if message.role == "assistant":
            tail += _reply_items(message)
            return
        parts = []
        for block in message.content:
            if block.type == "tool_result":
                text = result_text(block.text, block.is_error)
                output = [_text(text), *(_file(file, blobs) for file in block.files)] if block.files else text
                tail.append({"type": "function_call_output", "call_id": wire_name(block.call_id), "output": output})
            elif block.type == "file":
                parts.append(_file(block, blobs))
            elif block.type == "text" and block.text.strip():
                parts.append(_text(block.text))
        if parts:
            tail.append({"type": "message", "role": "user", "content": parts})


def _reply_items(message: Message) -> list[Json]:
    items: list[Json] = []
    phase: Json = {}
    for block in message.content:
        if block.type == "thinking" and block.wire == WIRE and block.opaque:
            items.append({"type": "reasoning", "summary": [], **block.opaque})
        elif block.type == "opaque" and block.wire == WIRE:
            phase = block.data
        elif block.type == "text" and block.text.strip():
            items.append({"type": "message", "role": "assistant", "content": block.text, **phase})
            phase = {}
        elif block.type == "tool_call":
            call = {"call_id": wire_name(block.id), "name": wire_name(block.name)}
            items.append({"type": "function_call", **call, "arguments": encode(block.input).decode()})
    while items and items[-1]["type"] == "reasoning":
        items.pop()  # Reasoning is refused without the item that it led to.
    return items


def _text(text: str) -> Json:
    return {"type": "input_text", "text": text}


def _file(file: FileBlock, blobs: Blobs) -> Json:
    if file.media_type == "text/plain":
        return _text(labelled(file, blobs))
    if file.media_type == "application/pdf":
        return {"type": "input_file", "filename": file.name, "file_data": data_url(file, blobs)}
    return {"type": "input_image", "image_url": data_url(file, blobs), "detail": "auto"}
