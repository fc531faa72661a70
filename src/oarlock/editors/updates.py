"""Events as ACP session updates, and an editor's prompts and servers as ours."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from oarlock import Attachment, ConfigError, Event, Request
from oarlock.protocol.content import ToolCallBlock
from oarlock.tools.metadata import resolve_tool_meta

_KINDS = {"delegate": "think", "ask": "other"}


def _text(text: str) -> Any:
    return schema.TextContentBlock(text=text)


def _shown(text: str) -> list[Any]:
    """In a fence that nothing in it can close, as editors render Markdown."""
    fence = "```"
    while fence in text:
        fence += fence
    return [schema.ContentToolCallContent(content=_text(f"{fence}\n{text.rstrip()}\n{fence}"))]


def _call(session_id: str, call_id: str, name: str, input: dict[str, Any]) -> dict[str, Any]:
    meta, path = resolve_tool_meta(name, input), input.get("file_path")
    return {
        "tool_call_id": f"{session_id}:{call_id}",
        "title": f"{meta.title}: {meta.summary}",
        "kind": _KINDS.get(meta.kind, meta.kind),
        "raw_input": input,
        "locations": [schema.ToolCallLocation(path=path)] if isinstance(path, str) and path[:1] == "/" else None,
    }


def updates_of(event: Event, *, live: bool) -> Iterator[Any]:
    """Live, text comes as deltas. In a replay it comes whole, with the user's."""
    own = event.type != "child"
    event = event.event if event.type == "child" else event
    match event.type:
        case "user" if own and not live and event.source in ("user", "steer"):
            yield schema.UserMessageChunk(content=_text(event.text))
        case "text_delta" if own and live:
            yield schema.AgentMessageChunk(content=_text(event.text))
        case "thinking_delta" if own and live:
            yield schema.AgentThoughtChunk(content=_text(event.text))
        case "assistant":
            if own and not live and event.text:
                yield schema.AgentMessageChunk(content=_text(event.text))
            for block in event.content:
                if isinstance(block, ToolCallBlock):
                    yield schema.ToolCallStart(
                        status="pending", **_call(event.session_id, block.id, block.name, block.input)
                    )
        case "tool_started":
            yield schema.ToolCallProgress(
                status="in_progress", **_call(event.session_id, event.call_id, event.name, event.input)
            )
        case "tool_result":
            yield schema.ToolCallProgress(
                tool_call_id=f"{event.session_id}:{event.call_id}",
                status="failed" if event.is_error else "completed",
                content=_shown(event.diff or event.text),
            )
            if own and "todos" in event.state:
                entries = [schema.PlanEntry(priority="medium", **todo) for todo in event.state["todos"]]
                yield schema.AgentPlanUpdate(entries=entries)
        case "notice" if live:
            yield schema.AgentThoughtChunk(content=_text(f"\n{event.text}\n"))
        case "step_retried" if live and own:
            yield schema.AgentMessageChunk(content=_text(f"\n\n(Trying again: {event.reason})\n\n"))


def asked(request: Request) -> tuple[schema.ToolCallUpdate, list[schema.PermissionOption]]:
    """An option's id is the answer; for a question, the number of the choice."""
    choices: list[tuple[str, str, Any]] = [(str(n), option, "allow_once") for n, option in enumerate(request.options)]
    if request.kind != "question":
        choices = [("allow", "Allow", "allow_once")]
        choices += [("allow_session", f"Allow {request.grant} for this session", "allow_always")] * bool(request.grant)
    choices.append(("deny", "Deny" if request.kind != "question" else "Skip", "reject_once"))
    shown = "\n".join(filter(None, (request.detail, request.diff)))
    call = schema.ToolCallUpdate(
        tool_call_id=f"{request.session_id}:{request.call_id or request.id}",
        title=request.question,
        raw_input=request.input or None,
        content=_shown(shown) if shown else None,
    )
    return call, [schema.PermissionOption(option_id=id, name=name, kind=kind) for id, name, kind in choices]


def prompt_of(blocks: Sequence[Any]) -> tuple[str, list[Attachment]]:
    texts, files = [], []
    for block in blocks:
        if block.type == "text":
            texts.append(block.text)
        elif block.type == "resource_link":
            texts.append(unquote(urlsplit(block.uri).path) if block.uri.startswith("file:") else block.uri)
        elif block.type == "image":
            files.append(Attachment("image", block.mime_type, _decoded(block.data)))
        elif block.type == "resource":
            found = block.resource
            data = found.text.encode(errors="replace") if hasattr(found, "text") else _decoded(found.blob)
            texts.append(found.uri)
            files += [Attachment(found.uri, found.mime_type or "text/plain", data)] * bool(data)
        else:
            raise ConfigError(f"Oarlock takes no {block.type} in a prompt.")
    return " ".join(texts), files


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError as error:
        raise ConfigError(f"An attachment is not valid base64: {error}.") from None


def servers_of(servers: Sequence[Any]) -> dict[str, Any]:
    if inside := next((s for s in servers if isinstance(s, schema.AcpMcpServer)), None):
        raise ConfigError(f"Oarlock cannot reach the MCP server {inside.name} over ACP. Give it a command or a URL.")
    return {
        "_".join(filter(None, "".join(c if c.isalnum() or c == "-" else "_" for c in s.name).split("_"))): (
            {"command": s.command, "args": s.args, "env": {v.name: v.value for v in s.env}}
            if hasattr(s, "command")
            else {"type": s.type, "url": s.url, "headers": {h.name: h.value for h in s.headers}}
        )
        for s in servers
    }
