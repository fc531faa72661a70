"""`tool` and `create_sdk_mcp_server`. Their tools become the runtime's own, with no MCP in between."""

import base64
import re
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from oarlock import Attachment, Tool, ToolContext, ToolError, ToolReply
from oarlock.compat.claude_agent_sdk.messages import Json
from oarlock.protocol.access import Access
from oarlock.protocol.content import ToolSpec
from oarlock.tools.attachments import checked_attachment

T = TypeVar("T")
Handler = Callable[[Any], Awaitable[Json]]


class ToolAnnotations:
    """MCP's hints, in either spelling."""

    def __init__(self, **hints: Any) -> None:
        vars(self).update(hints, **{re.sub("[A-Z]", lambda c: f"_{c[0].lower()}", k): v for k, v in hints.items()})


@dataclass
class SdkMcpTool(Generic[T]):
    name: str
    description: str
    input_schema: Any
    handler: Callable[[T], Awaitable[Json]]
    annotations: Any = None


class SdkServer(NamedTuple):
    name: str
    version: str
    tools: list[SdkMcpTool[Any]]


def tool(
    name: str, description: str, input_schema: type | Json, annotations: Any = None
) -> Callable[[Handler], SdkMcpTool[Any]]:
    """`input_schema` is a JSON Schema, a TypedDict, or types by name, all of which are then required."""
    return lambda handler: SdkMcpTool(name, description, input_schema, handler, annotations)


def create_sdk_mcp_server(name: str, version: str = "1.0.0", tools: list[SdkMcpTool[Any]] | None = None) -> Json:
    return {"type": "sdk", "name": name, "instance": SdkServer(name, version, list(tools or ()))}


def _schema_of(hint: Any) -> Json:
    if isinstance(hint, dict):
        return hint
    try:
        schema: Json = {"type": "string"} if isinstance(hint, str) else msgspec.json.schema(hint)
    except TypeError:  # Such as a Path. The handler gets what the model wrote.
        schema = {"type": "string"}
    if reference := schema.pop("$ref", None):
        schema |= schema["$defs"][reference.rpartition("/")[2]]
    notes = [note for note in get_args(hint)[1:] if isinstance(note, str)] if get_origin(hint) is Annotated else []
    return schema | ({"description": notes[0]} if notes else {})


def _arguments(given: Any) -> Json:
    if isinstance(given, dict) and isinstance(given.get("type"), str):
        return given
    if hasattr(given, "model_json_schema"):
        return dict(given.model_json_schema())
    if isinstance(given, dict):
        hints, required = given, list(given)
    else:
        hints = get_type_hints(given, vars(sys.modules[given.__module__]), include_extras=True)
        required = [name for name in hints if name in getattr(given, "__required_keys__", hints)]
        hints = {name: get_args(h)[0] if "Required" in str(get_origin(h)) else h for name, h in hints.items()}
    properties = {name: _schema_of(hint) for name, hint in hints.items()}
    shared = {name: shape for schema in properties.values() for name, shape in schema.get("$defs", {}).items()}
    properties = {name: {k: v for k, v in schema.items() if k != "$defs"} for name, schema in properties.items()}
    return {"type": "object", "properties": properties, "required": required} | ({"$defs": shared} if shared else {})


class ServerTool(Tool):
    def __init__(self, server: str, given: SdkMcpTool[Any]) -> None:
        self.spec = ToolSpec(f"mcp__{server}__{given.name}", given.description, _arguments(given.input_schema))
        self._handler = given.handler
        self.read_only = bool(getattr(given.annotations, "read_only_hint", False))
        self.max_result_chars = getattr(given.annotations, "maxResultSizeChars", None) or self.max_result_chars

    def access(self, input: Json, ctx: ToolContext) -> Access:
        from oarlock.tools.json_schema import violation

        if problem := violation(self.spec.input_schema, input):
            raise ToolError(f"Input validation error: {problem}")
        return super().access(input, ctx)

    async def run(self, input: Json, ctx: ToolContext) -> ToolReply:
        try:
            said = await self._handler(input)
            parts = [part.get("resource", part) for part in said.get("content", ())]
            texts = [part.get("text") or part.get("uri", "") for part in parts if "data" not in part]
            files = tuple(attachment_of(part["data"]) for part in parts if "data" in part)
        except Exception as error:
            raise ToolError(str(error) or type(error).__name__) from error
        return ToolReply("\n".join(texts), files, bool(said.get("is_error") or said.get("isError")))


def attachment_of(data: str) -> Attachment:
    return checked_attachment("attachment", base64.b64decode(data))
