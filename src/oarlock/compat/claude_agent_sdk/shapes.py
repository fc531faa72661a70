"""Tools' inputs and results in the shapes that the package's programs read."""

import re
from typing import Any

from oarlock import Usage
from oarlock.compat.claude_agent_sdk.messages import Json


def input_of(tool: str, input: Json) -> Json:
    if tool == "Edit":
        return {"replace_all": False, **input}
    if tool == "AskUserQuestion" and isinstance(questions := input.get("questions"), list):
        return {**input, "questions": [_question(item) if isinstance(item, dict) else item for item in questions]}
    return input


def _question(asked: Json) -> Json:
    options = [option if isinstance(option, dict) else {"label": option} for option in asked.get("options") or ()]
    return {"header": "", "multiSelect": False, **asked, "options": [{"description": "", **item} for item in options]}


def content_of(tool: str, text: str, is_error: bool) -> str | list[Json]:
    in_blocks = not is_error and (tool.startswith("mcp__") or tool == "Agent")
    return [{"type": "text", "text": text}] if in_blocks else text


def response_of(tool: str, input: Json, text: str) -> Any:
    path = input.get("file_path")
    match tool:
        case "Bash":
            return {"stdout": text.rstrip("\n"), "stderr": "", "interrupted": False}
        case "Read":
            return {"type": "text", "file": {"filePath": path, "content": re.sub(r"(?m)^ *\d+\t", "", text)}}
        case "Write":
            return {"filePath": path, "content": input.get("content")}
        case "Edit":
            return {"filePath": path, "oldString": input.get("old_string"), "newString": input.get("new_string")}
    return content_of(tool, text, False)


def usage_of(usage: Usage) -> Json:
    """There the cached tokens are not a part of `input_tokens`."""
    return {
        "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "output_tokens": usage.output_tokens,
    }


def model_of(name: str) -> str:
    return name.removeprefix("anthropic:")
