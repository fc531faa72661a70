"""The Chat Completions wire format, as OpenAI, OpenRouter, Ollama, llama.cpp and vLLM each speak it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from oarlock.models import sse
from oarlock.models.calls import parse_call, wire_name
from oarlock.models.contract import ModelRequest, Reply, Source
from oarlock.models.schemas import declared
from oarlock.models.wire import Blobs, Json, Reader, ReportedError, Wire, data_url, labelled, result_text, with_markers
from oarlock.protocol.codec import encode, well_formed
from oarlock.protocol.content import (
    Block,
    FileBlock,
    Message,
    OpaqueBlock,
    StopReason,
    TextBlock,
    ThinkingBlock,
    Usage,
    text_of,
)

WIRE = "chat"
_LONGEST_ID = 40
_STOPS: dict[str, StopReason] = {"length": "max_tokens", "content_filter": "refusal"}


class _Function(Struct):
    name: str | None = None
    arguments: str | Json | None = None


class _Fragment(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    #: Gemini signs a call here, and refuses a history without the signature.
    extra_content: Json | None = None


class _Delta(Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_Fragment] | None = None
    annotations: list[Json] | None = None


class _Choice(Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    error: Any = None


_decoder = msgspec.json.Decoder(_Chunk)


@dataclass
class _Call:
    index: int | None
    id: str = ""
    name: str = ""
    parts: list[str] = field(default_factory=list)
    extra: Json | None = None


class _Reader(Reader):
    def __init__(self, tool_names: Callable[[str], str]) -> None:
        super().__init__(tool_names)
        self._said: dict[str, list[str]] = {"text": [], "thinking": []}
        self._calls: list[_Call] = []
        self._details: dict[object, Json] = {}
        self._reasoning_field = ""
        self._sources: list[Source] = []
        self._usage: Json = {}
        self._stop: StopReason | None = None

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.complete = self.closed = True
            return
        chunk = sse.decode(_decoder, data)
        choice = chunk.choices[0] if chunk.choices else _Choice()
        if (error := chunk.error or choice.error) or choice.finish_reason == "error":
            raise ReportedError(encode({"error": error or "The reply ended in an error"}))
        self._usage = chunk.usage or self._usage
        if choice.delta:
            self._add(choice.delta)
        if choice.finish_reason:
            self.complete, self._stop = True, self._stop or _STOPS.get(choice.finish_reason)

    def _add(self, delta: _Delta) -> None:
        thinking = delta.reasoning_content or delta.reasoning
        if thinking:
            self._reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
        if delta.reasoning_details:
            shown = "".join(map(self._add_detail, delta.reasoning_details))
            thinking = thinking or shown
        if thinking:
            self._said["thinking"].append(thinking)
            self.deltas.append(("thinking", thinking))
        if text := delta.content or delta.refusal:
            self._said["text"].append(text)
            self.deltas.append(("text", text))
        if delta.refusal:
            self._stop = "refusal"
        for note in delta.annotations or ():
            if cited := note.get("url_citation"):
                self._sources.append(Source(cited.get("title") or "", cited["url"]))
        for fragment in delta.tool_calls or ():
            function = fragment.function or _Function()
            given = function.arguments
            arguments = encode(given).decode() if isinstance(given, dict) else given or ""
            call = self._call_for(fragment, function.name, arguments)
            call.id, call.name = call.id or fragment.id or "", call.name or function.name or ""
            call.parts.append(arguments)
            if fragment.extra_content:
                call.extra = {"extra_content": fragment.extra_content}

    def _add_detail(self, fragment: Json) -> str:
        detail = self._details.setdefault((fragment.get("type"), fragment.get("index"), fragment.get("id")), {})
        for name, value in fragment.items():
            if name in ("text", "summary", "data"):
                detail[name] = detail.get(name, "") + (value or "")
            elif value or name not in detail:
                detail[name] = value
        return str(fragment.get("text") or fragment.get("summary") or "")

    def _call_for(self, fragment: _Fragment, name: str | None, arguments: str) -> _Call:
        """Servers give every call index 0, or no index, or no id; and some repeat the id and name in each fragment."""
        alike = [call for call in self._calls if fragment.index in (None, call.index)]
        if not name and not fragment.id:
            alike = alike or self._calls
        call = next(
            (call for call in reversed(alike) if not (fragment.id and call.id and fragment.id != call.id)), None
        )
        if call and name and call.name:
            so_far = "".join(call.parts).strip()
            whole = so_far.endswith("}") and not parse_call("", "", so_far).invalid
            if name != call.name or (whole and (arguments or not fragment.id)):
                call = None
        if call is None:
            self._calls.append(call := _Call(fragment.index))
        return call

    def reply(self) -> Reply:
        text, thinking = (well_formed("".join(self._said[kind])) for kind in ("text", "thinking"))
        content: list[Block] = []
        if thinking or self._details:
            content.append(ThinkingBlock(thinking, WIRE, self._to_send_back()))
        if text:
            content.append(TextBlock(text))
        for call in self._calls:
            cut_short = self._stop == "max_tokens" and call is self._calls[-1]
            content += [OpaqueBlock(WIRE, call.extra)] if call.extra else []
            content.append(parse_call(call.id, self.own_name(call.name), "".join(call.parts), cut_short=cut_short))
        used, cache = self._usage, dict(self._usage.get("prompt_tokens_details") or {})
        counts = used.get("prompt_tokens"), used.get("completion_tokens")
        usage = Usage(*(int(n or 0) for n in (*counts, cache.get("cached_tokens"), cache.get("cache_write_tokens"))))
        cost = float(used["cost"]) if isinstance(used.get("cost"), int | float) else None
        if cost is not None and used.get("is_byok"):  # With the user's own key there, `cost` is only OpenRouter's fee.
            cost += (used.get("cost_details") or {}).get("upstream_inference_cost") or 0
        stop = self._stop or ("tool_use" if self._calls else "end_turn")
        return Reply(tuple(content), stop, usage, cost, sources=tuple(self._sources))

    def _to_send_back(self) -> Json | None:
        if not self._details:
            return {"field": self._reasoning_field}
        kept = [
            detail
            for detail in self._details.values()
            if detail.get("signature") or "text" not in detail or "anthropic" not in str(detail.get("format"))
        ]
        return {"reasoning_details": kept} if kept else None


class ChatWire(Wire):
    path = "/chat/completions"
    reader = _Reader

    @property
    def _needs_markers(self) -> bool:
        return self.endpoint.provider == "openrouter" and "claude" in self.endpoint.id

    def settings(self, request: ModelRequest) -> Json:
        endpoint = self.endpoint
        body: Json = {"model": endpoint.id, "stream": True, "stream_options": {"include_usage": True}}
        if limit := request.max_tokens or endpoint.config.max_tokens:
            # OpenAI's reasoning models refuse the old name, and other servers ignore the new one.
            is_openai = endpoint.provider == "openai-chat" and endpoint.host.endswith(("openai.com", "azure.com"))
            body["max_completion_tokens" if is_openai else "max_tokens"] = limit
        if request.effort and endpoint.provider == "openrouter":
            body["reasoning"] = {"effort": request.effort}
        elif request.effort:
            body["reasoning_effort"] = request.effort
        tools = [{"type": "function", "function": declared(tool, endpoint.id)} for tool in request.tools]
        if request.web_search:
            tools.append({"type": "openrouter:web_search"})
        if tools:
            body["tools"] = tools
        if schema := self.output_schema(request):
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "output", **schema}}
        return body

    def opening(self, request: ModelRequest) -> list[Json]:
        marker = {"cache_control": {"type": "ephemeral"}} if self._needs_markers else {}
        return [{"role": "system", "content": [_text(request.system) | marker]}] if request.system.strip() else []

    def add(self, tail: list[Json], message: Message, blobs: Blobs) -> None:
        if message.role == "assistant":
            _add_reply(tail, message)
            return
        parts: list[Json] = []
        for block in message.content:
            if block.type == "tool_result":
                id, text = wire_name(block.call_id, _LONGEST_ID), result_text(block.text, block.is_error)
                tail.append({"role": "tool", "tool_call_id": id, "content": [_text(text)]})
                # A tool message can only hold text.
                for file in block.files:
                    parts += _text(f"The tool call {id} returned {file.name}:"), _file(file, blobs)
            elif block.type == "file":
                parts.append(_file(block, blobs))
            elif block.type == "text" and block.text.strip():
                parts.append(_text(block.text))
        if tail and tail[-1]["role"] == "user":
            tail[-1]["content"] += parts
        elif parts:
            tail.append({"role": "user", "content": parts})

    def final(self, entry: Json) -> Json:
        """Plain text goes as a string, which every server takes, unless it may need to carry a cache marker."""
        content = entry["content"]
        if self._needs_markers or not isinstance(content, list) or any(part["type"] != "text" for part in content):
            return entry
        return entry | {"content": "\n\n".join(part["text"] for part in content)}

    def marked(self, tail: list[Json]) -> list[Json]:
        return with_markers(tail) if self._needs_markers else tail


def _add_reply(tail: list[Json], message: Message) -> None:
    text = text_of(message.content)
    entry: Json = {"role": "assistant", "content": text}
    extra: Json = {}
    for block in message.content:
        if block.type == "thinking" and block.wire == WIRE and block.opaque:
            entry |= {block.opaque["field"]: block.text} if "field" in block.opaque else block.opaque
        elif block.type == "opaque" and block.wire == WIRE:
            extra = block.data
        elif block.type == "tool_call":
            function = {"name": wire_name(block.name), "arguments": encode(block.input).decode()}
            call = {"id": wire_name(block.id, _LONGEST_ID), "type": "function", "function": function, **extra}
            entry.setdefault("tool_calls", []).append(call)
            extra = {}
    if text.strip() or "tool_calls" in entry:
        if tail and tail[-1]["role"] == "assistant":
            text = tail.pop()["content"] + text
        tail.append(entry | {"content": text or None})


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _file(file: FileBlock, blobs: Blobs) -> Json:
    if file.media_type == "text/plain":
        return _text(labelled(file, blobs))
    if file.media_type == "application/pdf":
        return {"type": "file", "file": {"filename": file.name, "file_data": data_url(file, blobs)}}
    return {"type": "image_url", "image_url": {"url": data_url(file, blobs)}}
