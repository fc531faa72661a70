"""An ACP agent's calls in our terms: their names, what each would touch, its diff and its output."""

from typing import Any

from oarlock.protocol.access import Access
from oarlock.protocol.errors import ToolError
from oarlock.runners.contract import Agent
from oarlock.runners.installed import settings
from oarlock.runners.installed.catalog import ACP_TOOLS
from oarlock.runners.installed.process import Json
from oarlock.tools.builtin.diff import unified_diff


def named(agent: Agent, call: Json) -> tuple[str, Json]:
    raw, own = call.get("rawInput"), str(call.get("name") or call["first"] or "tool")
    input = dict(raw) if isinstance(raw, dict) else {"title": call.get("title", "")}
    name = ACP_TOOLS.get(call.get("kind", ""))
    if name in ("Read", "Edit") and len(paths := paths_of(call)) == 1:
        input["file_path"] = paths[0]
    server = next((s.name for s in agent.servers if own.startswith(f"{s.name}_")), None)
    return name or (f"mcp__{server}__{own[len(server) + 1 :]}" if server else own), input


def access_of(agent: Agent, name: str, input: Json, call: Json) -> Access:
    cwd, paths = agent.setup.cwd, paths_of(call)
    if name == "Bash" and isinstance(input.get("command"), str):
        return Access("execute", input["command"], place=settings.file_access("read", paths or [cwd], cwd).target)
    if name == "Grep" and any(r.tool == "Read" and r.effect != "allow" for r in agent.policy.rules):
        raise ToolError("This agent's search cannot leave out the files that a Read rule guards. Read files instead.")
    if name == "Grep" or (name in ("Read", "Edit") and paths):
        return settings.file_access("edit" if name == "Edit" else "read", paths or [input.get("path") or cwd], cwd)
    if name == "WebFetch" and isinstance(input.get("url"), str):
        return Access("fetch", input["url"], read_only=True)
    if name in ACP_TOOLS.values() and agent.capabilities.permissions:
        raise ToolError("The agent did not say what this call would touch, so the rules cannot judge it.")
    if name in ("todowrite", "skill"):
        return Access("custom", read_only=True)
    return settings.mcp_access(agent, name.split("__")[1]) if name.startswith("mcp__") else Access("guarded")


def paths_of(call: Json) -> list[str]:
    places = [*call.get("locations", ()), *(part for part in call.get("content", ()) if part["type"] == "diff")]
    return list(dict.fromkeys(place["path"] for place in places))


def diff_of(call: Json) -> str | None:
    diffs = (
        unified_diff(part["path"], _bytes(part.get("oldText")), _bytes(part["newText"]) or b"")
        for part in call.get("content", ())
        if part["type"] == "diff"
    )
    return "".join(diffs) or None


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode(errors="replace")


def output_of(call: Json) -> Any:
    texts = (text_of(part["content"]) for part in call.get("content", ()) if part["type"] == "content")
    return "\n".join(texts) or call.get("rawOutput", "")


def text_of(block: Json) -> str:
    """A content block's text, else its address, else its kind."""
    inner = block.get("resource") or block
    return str(inner["text"] if "text" in inner else inner.get("uri") or f"[{block['type']}]")
