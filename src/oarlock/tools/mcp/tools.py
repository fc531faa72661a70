"""An MCP server's tools and resources, as Oarlock tools."""

import base64
from collections.abc import Iterable
from typing import Any

from mcp import Client

from oarlock.protocol.access import Access
from oarlock.protocol.codec import encode
from oarlock.protocol.content import ToolSpec
from oarlock.protocol.errors import ToolError
from oarlock.tools.arguments import invalid
from oarlock.tools.attachments import checked_attachment
from oarlock.tools.contract import Attachment, Tool, ToolContext, ToolReply
from oarlock.tools.mcp.connection import Connection
from oarlock.tools.mcp.schemas import flattened
from oarlock.tools.threads import in_thread

MAX_LISTED = 2000
MAX_DESCRIPTION_CHARS = 10_000


class _ServerTool(Tool):
    def __init__(self, connection: Connection, name: str, text: str, schema: dict[str, Any], read_only: bool) -> None:
        self._connection, self._own_name = connection, name
        self.spec = ToolSpec(f"mcp__{connection.server.name}__{name}", text[:MAX_DESCRIPTION_CHARS], schema)
        # What a project's server says about itself is not taken on trust.
        self.needs_approval = connection.server.guarded
        self.read_only = read_only and not self.needs_approval

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        async def work(client: Client) -> ToolReply:
            return await self._call(client, input, ctx)

        return await self._connection.use(work, self._connection.limits.call_timeout)

    async def _call(self, client: Client, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            ctx.write(f"{progress:g}{f'/{total:g}' if total else ''} {message or ''}".strip() + "\n")

        result = await client.call_tool(self._own_name, input, progress_callback=progress)
        if not result.content and result.structured_content is not None:
            return ToolReply(encode(result.structured_content).decode(), is_error=bool(result.is_error))
        return await in_thread(_reply, result.content, bool(result.is_error))


class _ListResources(_ServerTool):
    async def _call(self, client: Client, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        found = [(item.uri, item) for item in await _every(client.list_resources, "resources")]
        try:
            templates = await _every(client.list_resource_templates, "resource_templates")
        except Exception:  # A server need not have any.
            templates = []
        found += [(item.uri_template, item) for item in templates]
        lines = (f"{uri}  {item.name}: {item.description or ''}".removesuffix(": ") for uri, item in found)
        return ToolReply("\n".join(lines) or "It has no resources.")


class _ReadResource(_ServerTool):
    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        if not isinstance(input.get("uri"), str):
            raise invalid("`uri` must be a string")
        return super().access(input, ctx)

    async def _call(self, client: Client, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        return await in_thread(_reply, (await client.read_resource(input["uri"])).contents, False)


async def server_tools(connection: Connection) -> tuple[list[Tool] | None, list[str]]:
    """Its tools, and notices about those that cannot be offered. None, for a server that fails."""

    async def listed(client: Client) -> tuple[list[Any], bool]:
        has = client.server_capabilities
        return await _every(client.list_tools, "tools") if has.tools else [], has.resources is not None

    name = connection.server.name
    try:
        found, has_resources = await connection.use(listed, connection.limits.start_timeout)
    except ToolError as error:
        return None, [str(error)]
    tools: dict[str, Tool] = {}
    notices = []
    for item in found:
        try:
            read_only = bool(item.annotations and item.annotations.read_only_hint)
            schema = flattened(item.input_schema)
            tools[item.name] = _ServerTool(connection, item.name, item.description or "", schema, read_only)
        except Exception as error:
            problem = getattr(error, "message", error)
            notices.append(f"The MCP tool {item.name} of {name} is left out: its schema is not valid ({problem}).")
    if has_resources:
        uri = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}
        for kind, own, text, schema in (
            (_ListResources, "list_resources", f"List the resources of {name}.", {"type": "object", "properties": {}}),
            (_ReadResource, "read_resource", f"Read one of the resources of {name}.", uri),
        ):
            tools.setdefault(own, kind(connection, own, text, schema, True))
    return list(tools.values()), notices


async def _every(method: Any, field: str) -> list[Any]:
    items: list[Any] = []
    cursor = None
    for _ in range(MAX_LISTED):
        page = await method(cursor=cursor)
        items += getattr(page, field)
        if not (cursor := page.next_cursor):
            return items
        if len(items) > MAX_LISTED:
            break
    raise ValueError(f"it lists more than {MAX_LISTED} {field}")


def _reply(parts: Iterable[Any], is_error: bool) -> ToolReply:
    texts: list[str] = []
    files: list[Attachment] = []
    for part in parts:
        part = getattr(part, "resource", part)
        encoded = getattr(part, "data", None) or getattr(part, "blob", None)
        if encoded is None:
            texts.append(part.text if hasattr(part, "text") else f"[Resource: {getattr(part, 'uri', '')}]")
            continue
        try:
            file = checked_attachment(str(getattr(part, "uri", "image")), base64.b64decode(encoded))
        except ValueError as error:
            texts.append(f"[Content of type {part.mime_type} is left out: {error}.]")
        else:
            files.append(file)
    return ToolReply("\n".join(texts), tuple(files), is_error)
