"""Codex's calls in our terms: their names, what each would touch, its diff and its result."""

import os
import re
import shlex
from contextlib import suppress

from oarlock.protocol.access import Access
from oarlock.protocol.codec import encode
from oarlock.runners import plain
from oarlock.runners.contract import Agent
from oarlock.runners.installed import settings
from oarlock.runners.installed.process import Json

_SHELL = re.compile(r"(/usr(/local)?|/opt/homebrew)?/bin/(ba|z|da)?sh")


def described(agent: Agent, item: Json) -> tuple[str, Json, Access]:
    cwd = agent.setup.cwd
    if item["type"] == "commandExecution":
        line = item["command"]
        with suppress(ValueError):
            shell, flag, script = shlex.split(line)
            line = script if _SHELL.fullmatch(shell) and flag in ("-c", "-lc") else line
        return "Bash", {"command": line}, Access("execute", line, place=item.get("cwd") or cwd)
    if item["type"] == "fileChange":
        paths = [path for c in item["changes"] for path in (c["path"], c["kind"].get("move_path")) if path]
        input = {"file_path": paths[0]} if len(paths) == 1 else {"file_paths": paths}
        return "Edit", input, settings.file_access("edit", paths, cwd)
    if item["type"] == "webSearch":
        return "WebSearch", {"query": item["query"]}, Access("custom", read_only=True)
    return (
        f"mcp__{item['server']}__{item['tool']}",
        item["arguments"] or {},
        settings.mcp_access(agent, item["server"]),
    )


def diff_of(item: Json) -> str | None:
    """Of a new or a deleted file, Codex gives the content."""
    pieces = []
    for change in item.get("changes") or ():
        kind, path = change["kind"]["type"], change["path"]
        sign = {"add": "+", "delete": "-"}.get(kind, "")
        old, new = os.devnull if sign == "+" else path, change["kind"].get("move_path") or path
        lines = "".join(f"{sign}{line}\n" for line in change["diff"].removesuffix("\n").split("\n"))
        pieces.append(f"--- {old}\n+++ {os.devnull if sign == '-' else new}\n{lines}")
    return "".join(pieces) or None


def result_of(item: Json) -> plain.ToolResult:
    status, code = item.get("status", "completed"), item.get("exitCode")
    result = item.get("result") or {}
    content, structured = result.get("content") or (), result.get("structuredContent")
    text = item.get("aggregatedOutput") or "\n".join(part.get("text", f"[{part.get('type')}]") for part in content)
    if not text and structured is not None:
        text = encode(structured).decode()
    text = (item.get("error") or {}).get("message") or text or f"({status})"
    failed = status != "completed" or bool(code)
    return plain.ToolResult(item["id"], text + (f"\n[Exit code {code}]" if code else ""), failed, diff_of(item))
