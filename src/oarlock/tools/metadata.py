"""How to show a tool call, whoever's tool it is: a title, a kind and one line."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from oarlock.protocol.codec import encode
from oarlock.protocol.events import ToolKind

SUMMARY_CHARS = 160


class ToolMeta(NamedTuple):
    """`summary` names the argument that says most about a call, or makes the line from the input."""

    title: str
    kind: ToolKind = "other"
    summary: str | Callable[[Mapping[str, Any]], str] = ""


class ToolDisplay(NamedTuple):
    """How to show one call."""

    title: str
    kind: ToolKind
    summary: str


BUILTIN_META = {
    "Read": ToolMeta("Read", "read", "file_path"),
    "ReadOutput": ToolMeta("Read output", "read", "id"),
    "Write": ToolMeta("Write", "edit", "file_path"),
    "Edit": ToolMeta("Edit", "edit", "file_path"),
    "NotebookEdit": ToolMeta("Edit notebook", "edit", "notebook_path"),
    "Glob": ToolMeta("Find files", "search", "pattern"),
    "Grep": ToolMeta("Search", "search", "pattern"),
    "Bash": ToolMeta("Run", "execute", "command"),
    "BashOutput": ToolMeta("Check command", "execute", "bash_id"),
    "KillShell": ToolMeta("Stop command", "execute", "shell_id"),
    "WebFetch": ToolMeta("Fetch", "fetch", "url"),
    "WebSearch": ToolMeta("Search the web", "search", "query"),
    "TodoWrite": ToolMeta("To-dos", "think", lambda input: "; ".join(todo["content"] for todo in input["todos"])),
    "AskUserQuestion": ToolMeta("Ask", "ask", lambda input: " ".join(q["question"] for q in input["questions"])),
    "ExitPlanMode": ToolMeta("Propose a plan", "ask", "plan"),
    "Agent": ToolMeta("Delegate", "delegate", lambda input: input.get("description") or input["prompt"]),
    "Skill": ToolMeta("Load skill", "read", "skill"),
}


def resolve_tool_meta(name: str, input: Mapping[str, Any], known: Mapping[str, ToolMeta] | None = None) -> ToolDisplay:
    """From `known`, else the built-in tools, else the name itself. It never raises, whatever the input."""
    meta = (known or {}).get(name) or BUILTIN_META.get(name) or ToolMeta(name.removeprefix("mcp__").replace("__", ": "))
    try:
        main = meta.summary(input) if callable(meta.summary) else input.get(meta.summary)
    except Exception:
        main = None
    text = main if isinstance(main, str) else encode(main or dict(input)).decode()
    line = " ".join(text[: 10 * SUMMARY_CHARS].split())
    return ToolDisplay(meta.title, meta.kind, line if len(line) <= SUMMARY_CHARS else line[: SUMMARY_CHARS - 1] + "…")
