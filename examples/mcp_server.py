"""Tools from an MCP server. This one runs in process; {"command": ..., "args": [...]} or {"url": ...} go there too."""

from mcp.server import MCPServer

from oarlock import query, run_sync

units = MCPServer("units")


@units.tool()
def knots_to_kmh(knots: float) -> float:
    """Convert a speed."""
    return round(knots * 1.852, 1)


print(run_sync(query("How fast is 10 knots?", tools=[], mcp_servers={"units": units})).text)
