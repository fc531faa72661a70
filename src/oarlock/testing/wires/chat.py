"""Chat Completions, as a server."""

import json
from collections.abc import Iterator
from typing import Any

from oarlock.models.calls import wire_name
from oarlock.protocol.content import (
    Block,
    Message,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
    ToolResultBlock,
    Usage,
    text_of,
)
from oarlock.testing.script import Call, Turn, words
from oarlock.testing.wires.common import Json, check_output, check_tools, event, file_in_url, halves, require

CONTEXT_FULL = "This model's maximum context length is {limit} tokens. Your messages came to {used} tokens."
_FINISH = {"tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}


def read(body: Json) -> tuple[str, list[str], list[Message]]:
    system, messages = "", list[Message]()
    for entry in body["messages"]:
        role, blocks = entry["role"], _blocks(entry.get("content") or [])
        if role in ("system", "developer"):
            system += text_of(blocks)
        elif role == "tool":
            require(all(block.type == "text" for block in blocks), "messages: a tool message can only hold text")
            before = messages.pop().content if messages and messages[-1].role == "tool" else ()
            text = text_of(blocks)
            result = ToolResultBlock(entry["tool_call_id"], text, is_error=text.startswith("Error: "))
            messages.append(Message("tool", (*before, result)))
        else:
            for call in entry.get("tool_calls") or ():
                require(len(call["id"]) <= 40, "messages: a tool call id is longer than 40 characters")
                function = call["function"]
                blocks.append(ToolCallBlock(call["id"], function["name"], json.loads(function["arguments"])))
            require(blocks, f"messages: a {role} message has no content")
            thinking = [ThinkingBlock(entry["reasoning_content"])] if entry.get("reasoning_content") else []
            messages.append(Message(role, (*thinking, *blocks)))
    functions = [tool["function"] for tool in body.get("tools", ()) if tool["type"] == "function"]
    check_output((body.get("response_format") or {}).get("json_schema", {}))
    return system, check_tools([(tool["name"], tool["parameters"]) for tool in functions], body["model"]), messages


def _blocks(content: Any) -> list[Block]:
    return [TextBlock(content)] if isinstance(content, str) else [_block(part) for part in content]


def _block(part: Json) -> Block:
    if part["type"] == "image_url":
        return file_in_url("", part["image_url"]["url"])
    if part["type"] == "file":
        return file_in_url(part["file"]["filename"], part["file"]["file_data"])
    return TextBlock(part["text"])


def _call(call: Call, arguments: str) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": wire_name(call.name), "arguments": arguments}}


def _usage(turn: Turn) -> Json:
    used = turn.usage or Usage()
    return {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.input_tokens + used.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": used.cache_read_tokens,
            "cache_write_tokens": used.cache_write_tokens,
        },
    }


def _head(model: str, kind: str = "chat.completion.chunk") -> Json:
    return {"id": "chatcmpl-scripted", "object": kind, "created": 1, "model": model}


def _chunk(model: str, delta: Json, finish: str | None = None) -> bytes:
    return event(_head(model) | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def whole(turn: Turn, model: str) -> Json:
    message: Json = {"role": "assistant", "content": turn.text or None}
    if turn.thinking:
        message["reasoning_content"] = turn.thinking
    if turn.calls:
        message["tool_calls"] = [_call(call, call.arguments) for call in turn.calls]
    choice = {"index": 0, "message": message, "finish_reason": _FINISH.get(turn.stop_reason or "", "stop")}
    return _head(model, "chat.completion") | {"choices": [choice], "usage": _usage(turn)}


def opening(turn: Turn, model: str) -> Iterator[bytes]:
    yield _chunk(model, {"role": "assistant"})
    yield from (_chunk(model, {"reasoning_content": word}) for word in words(turn.thinking))
    yield from (_chunk(model, {"content": word}) for word in words(turn.text))
    for title, url in turn.sources:
        yield _chunk(model, {"annotations": [{"type": "url_citation", "url_citation": {"title": title, "url": url}}]})
    for index, call in enumerate(turn.calls):
        yield _chunk(model, {"tool_calls": [{"index": index, **_call(call, "")}]})
        for part in halves(call.arguments):
            yield _chunk(model, {"tool_calls": [{"index": index, "function": {"arguments": part}}]})


def closing(turn: Turn, model: str) -> Iterator[bytes]:
    yield _chunk(model, {}, _FINISH.get(turn.stop_reason or "", "stop"))
    yield event(_head(model) | {"choices": [], "usage": _usage(turn)}) + b"data: [DONE]\n\n"


def error(status: int, message: str) -> Json:
    return {"error": {"message": message, "code": status}}
