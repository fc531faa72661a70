"""Claude Code's calls before the gate: what each would touch, its diff, and its questions as our requests."""

import asyncio
import re
from contextlib import suppress
from functools import partial

from oarlock.permissions.decisions import Deny
from oarlock.protocol.access import Access
from oarlock.protocol.errors import ToolError
from oarlock.protocol.requests import Question
from oarlock.runners.contract import Agent, RunContext
from oarlock.runners.guarded import ask_question, request_tool_permission
from oarlock.runners.installed import settings
from oarlock.runners.installed.process import Json
from oarlock.tools.builtin.base import MAX_FILE_BYTES
from oarlock.tools.builtin.diff import unified_diff
from oarlock.tools.builtin.rewrite import edited
from oarlock.tools.files import open_regular
from oarlock.tools.threads import in_thread

_PATHS = {"Read": "file_path", "Write": "file_path", "Edit": "file_path", "NotebookEdit": "notebook_path"}
#: They touch nothing. Some are told apart by an argument.
_HARMLESS = {
    **dict.fromkeys(("AskUserQuestion", "TodoWrite", "ToolSearch", "WebSearch", "ListAgents", "ReportFindings"), ""),
    **dict.fromkeys(("TaskCreate", "TaskGet", "TaskList", "TaskUpdate"), ""),
    "Agent": "subagent_type",
    "Skill": "skill",
}


async def decide(ctx: RunContext, call: Json, id: str, diffs: dict[str, str | None]) -> Json | str:
    """The input to run it with, or why it may not run."""
    name, input, cwd = call["tool_name"], call["tool_input"], call.get("cwd") or ctx.cwd
    diff = await in_thread(_diff, ctx.agent, name, input, cwd)
    access = partial(_access, ctx.agent, name, cwd)
    said = await request_tool_permission(ctx, name, input, call_id=id, access=access, diff=diff)
    if isinstance(said, Deny):
        return said.reason
    allowed = said.input or {}
    diffs[id] = diff if allowed == input else await in_thread(_diff, ctx.agent, name, allowed, cwd)
    return await _answered(ctx, allowed, id) if name == "AskUserQuestion" else allowed


def _access(agent: Agent, name: str, cwd: str, input: Json) -> Access:
    if name in _PATHS:
        return settings.file_access("read" if name == "Read" else "edit", [input.get(_PATHS[name])], cwd)
    if name in ("Glob", "Grep"):
        # A pattern's leading folders may lead elsewhere.
        lead = re.split(r"[*?\[{]", str(input.get("pattern")))[0].rpartition("/")[:2] if name == "Glob" else ()
        root = settings.file_access("read", [input.get("path") or cwd], cwd).place or cwd
        return settings.file_access("read", ["".join(lead)], root)
    if name == "Bash":
        return Access("execute", str(input.get("command")), place=cwd)
    if name == "WebFetch":
        return Access("fetch", str(input.get("url")), read_only=True)
    if name in _HARMLESS and not input.get("isolation"):  # That makes a git worktree.
        usual = "general-purpose" if name == "Agent" else None
        return Access("custom", input.get(_HARMLESS[name]) or usual, read_only=True)
    return settings.mcp_access(agent, name.split("__")[1]) if name.startswith("mcp__") else Access("guarded")


def _diff(agent: Agent, name: str, input: Json, cwd: str) -> str | None:
    if name not in ("Write", "Edit"):
        return None
    with suppress(ToolError, OSError, LookupError, AttributeError, ValueError):
        path, old = settings.file_access("edit", [input["file_path"]], cwd).target or "", None
        with suppress(FileNotFoundError), open_regular(path) as file:
            old = file.read(MAX_FILE_BYTES)
        if name == "Write":
            new = input["content"].encode()
        else:
            new, _ = edited(old or b"", input["old_string"], input["new_string"], bool(input.get("replace_all")))
        return unified_diff(path.removeprefix(agent.setup.cwd + "/"), old, new)
    return None


async def _answered(ctx: RunContext, input: Json, id: str) -> Json | str:
    questions = [
        Question(
            asked["question"],
            [option["label"] for option in asked.get("options", ())],
            bool(asked.get("multiSelect")),
            "\n".join(f"{o['label']}: {o['description']}" for o in asked.get("options", ()) if o.get("description")),
        )
        for asked in input["questions"]
    ]
    try:
        answers = await asyncio.gather(*(ask_question(ctx, question, call_id=id) for question in questions))
    except ToolError as error:
        return str(error)
    if declined := next((answer for answer in answers if answer.decision != "reply"), None):
        return f"The user declined to answer. {declined.text}".strip()
    return input | {"answers": {q.text: answer.text for q, answer in zip(questions, answers, strict=True)}}
