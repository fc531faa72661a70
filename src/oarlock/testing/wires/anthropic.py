"""Anthropic Messages, as a server."""

import json
import re
from collections.abc import Iterator
from typing import Any

from oarlock.models.calls import parse_call, wire_name
from oarlock.models.failures import STATUS_OF_TYPE
from oarlock.protocol.content import (
    Block,
    Message,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
    ToolResultBlock,
    Usage,
    text_of,
)
from oarlock.testing.script import Turn, words
from oarlock.testing.wires.common import Json, check_output, check_tools, event, file_block, halves, require, signature

CONTEXT_FULL = "prompt is too long: {used} tokens > {limit} maximum"
#: Each type of thinking, and the models that refuse it.
_REFUSED_BY = {
    "adaptive": r"claude-(3|\w+-4-[015]\b)",
    "enabled": r"claude-\w+-(4-[78]|5)\b",
    "disabled": r"claude-(fable|mythos|(opus|sonnet)-5-[56]\b)",
    "between_tools": r"(?!claude-sonnet-5-5)",
}


def read(body: Json) -> tuple[str, list[str], list[Message]]:
    require(isinstance(body.get("max_tokens"), int), "max_tokens: Field required")
    require(json.dumps(body).count('"cache_control": {') <= 4, "At most 4 blocks may have cache_control")
    if thinking := body.get("thinking"):
        kind = thinking["type"]
        require(not re.match(_REFUSED_BY[kind], body["model"]), f"thinking.type.{kind} is not supported for this model")
        require(kind != "enabled" or thinking["budget_tokens"] >= 1024, "thinking.budget_tokens: the least is 1024")
    check_output((body.get("output_config") or {}).get("format") or {}, closed=True)
    messages = []
    for entry in body["messages"]:
        blocks = _blocks(entry["content"])
        require(blocks, "messages: content must not be empty")
        require(blocks[-1].type != "thinking", "messages: the final block cannot be thinking")
        results = [block for block in blocks if block.type == "tool_result"]
        require(blocks[: len(results)] == results, "messages: tool_result blocks must come first")
        if results:
            messages.append(Message("tool", tuple(results)))
        if entry["role"] == "assistant":
            messages.append(Message("assistant", tuple(blocks)))
        elif rest := blocks[len(results) :]:
            messages.append(Message("user", tuple(rest)))
    tools = [(tool["name"], tool.get("input_schema", {"type": "object"})) for tool in body.get("tools", ())]
    return text_of(_blocks(body.get("system") or [])), check_tools(tools, body["model"]), messages


def _blocks(content: Any) -> list[Block]:
    return [_block(part) for part in ([{"type": "text", "text": content}] if isinstance(content, str) else content)]


def _block(part: Json) -> Block:
    match part["type"]:
        case "text":
            require(part["text"].strip(), "text content blocks must contain non-whitespace text")
            return TextBlock(part["text"])
        case "thinking":
            require(part.get("signature") == signature(part["thinking"]), "Invalid `signature` in `thinking` block")
            return ThinkingBlock(part["thinking"])
        case "tool_use":
            require(isinstance(part["input"], dict), "tool_use.input must be an object")
            return ToolCallBlock(part["id"], part["name"], part["input"])
        case "tool_result":
            inner = _blocks(part.get("content") or [])
            files = tuple(block for block in inner if block.type == "file")
            text, flagged = text_of(inner), part.get("is_error", False)
            require(not flagged or (text and not files), "tool_result: with `is_error`, the content must be text")
            return ToolResultBlock(part["tool_use_id"], text, files, text.startswith("Error: ") if files else flagged)
        case "image" | "document":
            return file_block(part.get("title", ""), part["source"]["media_type"], part["source"]["data"])
    return OpaqueBlock("anthropic", part)


def _content(turn: Turn) -> Iterator[tuple[Json, Json, list[Json]]]:
    """Each block: as it starts, what it gains by its end, and its deltas."""
    if turn.thinking:
        signed = {"signature": signature(turn.thinking)}
        deltas = [{"type": "thinking_delta", "thinking": word} for word in words(turn.thinking)]
        start = {"type": "thinking", "thinking": "", "signature": ""}
        yield start, {"thinking": turn.thinking, **signed}, [*deltas, {"type": "signature_delta", **signed}]
    if turn.sources:
        hit = {"type": "web_search_result", "encrypted_content": "scripted"}
        hits = [hit | {"title": title, "url": url} for title, url in turn.sources]
        yield {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}, {}, []
        yield {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": hits}, {}, []
    if turn.text:
        deltas = [{"type": "text_delta", "text": word} for word in words(turn.text)]
        yield {"type": "text", "text": ""}, {"text": turn.text}, deltas
    for call in turn.calls:
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in halves(call.arguments)]
        use: Json = {"type": "tool_use", "id": call.id, "name": wire_name(call.name), "input": {}}
        yield use, {"input": parse_call("", "", call.arguments).input}, deltas


def whole(turn: Turn, model: str) -> Json:
    used = turn.usage or Usage()
    usage: Json = {
        "input_tokens": used.input_tokens - used.cache_read_tokens - used.cache_write_tokens,
        "cache_read_input_tokens": used.cache_read_tokens,
        "cache_creation_input_tokens": used.cache_write_tokens,
        "output_tokens": used.output_tokens,
    }
    if turn.sources:
        usage["server_tool_use"] = {"web_search_requests": 1, "web_fetch_requests": 0}
    head = {"id": "msg_scripted", "type": "message", "role": "assistant", "model": model, "stop_sequence": None}
    content = [start | gained for start, gained, _ in _content(turn)]
    return {**head, "content": content, "stop_reason": turn.stop_reason, "usage": usage}


def opening(turn: Turn, model: str) -> Iterator[bytes]:
    message: Json = whole(turn, model) | {"content": [], "stop_reason": None}
    message["usage"]["output_tokens"] = 1
    yield event({"type": "message_start", "message": message}) + event({"type": "ping"})
    for index, (start, _, deltas) in enumerate(_content(turn)):
        yield event({"type": "content_block_start", "index": index, "content_block": start})
        yield from (event({"type": "content_block_delta", "index": index, "delta": delta}) for delta in deltas)
        yield event({"type": "content_block_stop", "index": index})


def closing(turn: Turn, model: str) -> Iterator[bytes]:
    delta = {"stop_reason": turn.stop_reason, "stop_sequence": None}
    usage = {"output_tokens": (turn.usage or Usage()).output_tokens}
    yield event({"type": "message_delta", "delta": delta, "usage": usage}) + event({"type": "message_stop"})


def error(status: int, message: str) -> Json:
    kind = next((kind for kind, code in STATUS_OF_TYPE.items() if code == status), "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}
