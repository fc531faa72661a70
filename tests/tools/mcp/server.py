"""An MCP server for the tests: `server.py` on stdio, or `server.py http|sse PORT`, which wants a header."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp_types import ToolAnnotations

server = MCPServer("test", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def echo(text: str) -> str:
    """Say it back."""
    return text


@server.tool(name=os.environ.get("TOOL_NAME", "files.read" + "_long" * 12))
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def picture() -> Image:
    return Image(path="dot.png")


@server.tool()
async def count(ctx: Context, seconds: float = 0.1) -> str:
    await ctx.report_progress(1, 2, "half")
    await asyncio.sleep(seconds)
    return "counted"


@server.tool()
def pids() -> str:
    child = subprocess.Popen(["sleep", "100"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    return f"{os.getpid()} {child.pid}"


@server.tool()
def die() -> None:
    with Path("deaths").open("a") as file:
        file.write("x")
    print("out of memory", file=sys.stderr, flush=True)
    os._exit(1)


@server.resource("notes://today", name="today")
def today() -> str:
    return "Buy oars."


async def refuse(send, status, message):
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]})
    error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": message}}
    await send({"type": "http.response.body", "body": json.dumps(error).encode()})


def guarded(app):
    """While the file `old` exists it speaks only the versions with sessions, and it loses one for `forget`."""

    async def check(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer a-token-of-some-length":
            await send({"type": "http.response.start", "status": 401, "headers": []})
            return await send({"type": "http.response.body"})
        if headers.get(b"mcp-method") == b"server/discover" and os.path.exists("old"):
            return await refuse(send, 400, "Unknown method")
        if b"mcp-session-id" in headers and scope.get("method") == "POST" and os.path.exists("forget"):
            os.remove("forget")
            return await refuse(send, 404, "Session not found")
        return await app(scope, receive, send)

    return check


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
        uvicorn.run(guarded(app), host="127.0.0.1", port=int(sys.argv[2]), log_level="critical")
    else:
        print("A banner that is not JSON", flush=True)
        server.run()
