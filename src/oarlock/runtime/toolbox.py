"""What the names in a session's `tools` stand for: tools, saved agents and configured MCP servers."""

from collections.abc import Collection, Mapping
from typing import Any

from oarlock.protocol.errors import ConfigError, ToolError
from oarlock.protocol.names import suggestion
from oarlock.protocol.spec import AgentSpec, Setup
from oarlock.runners.contract import Capabilities
from oarlock.runtime.registry import MEMORY_TOOLS
from oarlock.runtime.services import Services
from oarlock.tools import builtin
from oarlock.tools.builtin.delegation import SavedAgent
from oarlock.tools.contract import Tool


def server_in(name: str) -> str | None:
    """For `mcp__server` and `mcp__server__tool`."""
    return name.split("__")[1] if name.startswith("mcp__") else None


def tools_named_by(spec: AgentSpec) -> list[str]:
    return [*(spec.tools or ()), *(node.tool for node in (spec.graph.nodes if spec.graph else ()) if node.tool)]


def _stand_in(name: str) -> Tool:
    from oarlock.tools.function import tool

    def elsewhere() -> None:
        """Only its name is of use."""
        raise ToolError(f"{name} is not registered here.")

    return tool(elsewhere, name=name)


class Toolbox:
    def __init__(
        self, services: Services, setup: Setup, given: Mapping[str, Any], can: Capabilities, trusting: bool = False
    ) -> None:
        """With `trusting`, a tool that is not known here is taken to be known where the run will be."""
        self._registry, spec = services.tools, setup.spec
        usual = self._registry.usual_names() if "tools" in can.options else ()
        self.tools: dict[str, Tool] = {}
        self.servers: dict[str, Any] = dict(given.get("mcp_servers") or spec.mcp_servers)
        #: The names of the tools that are code, which another process must have too.
        self.code: list[str] = []
        self._picks: list[str] = []
        for item in given.get("tools") or (usual if spec.tools is None else spec.tools):
            if not isinstance(item, str):
                self._add(item)
            elif item in setup.saved:
                self._add(SavedAgent(item, setup.saved[item]))
            elif server := server_in(item):
                self._pick(item, server)
            elif not (spec.memory and item in MEMORY_TOOLS):
                self._add(self._registry.get(item) or (_stand_in(item) if trusting else self._unknown(item, setup)))
        if spec.agents and can.models:
            self.tools.setdefault("Agent", builtin.Agent())
        if spec.memory and "tools" in can.options:
            from oarlock.runtime.memory_tools import memory_tools

            chosen = set(spec.tools or ()).intersection(MEMORY_TOOLS) or MEMORY_TOOLS
            self.tools |= {item.name: item for item in memory_tools(services, spec.memory) if item.name in chosen}
        # Its rules and hooks also hold for the agents below it, and so may name what those have.
        below = [*setup.saved.values(), *([spec] if spec.graph else [])]
        named = [name.partition("@")[0] for other in below for name in tools_named_by(other)]
        self.below = [*named, *self._registry.usual_names(), *MEMORY_TOOLS] if below else []
        self.servers_below = [*filter(None, map(server_in, named)), *(s for other in below for s in other.mcp_servers)]
        nodes = [node.id for other in below if other.graph for node in other.graph.nodes]
        self.agents_below = [*nodes, *(name for other in below for name in (other.name, *other.agents))]

    def _add(self, item: Tool) -> None:
        if self.tools.setdefault(item.name, item) is not item:
            raise ConfigError(f"Two tools are named {item.name!r}. Leave one out, or rename it with @tool(name=...).")
        if not (self._registry.is_builtin(item) or isinstance(item, SavedAgent) or item.name in self.code):
            self.code.append(item.name)

    def _pick(self, name: str, server: str) -> None:
        if server not in self.servers:
            if (settings := self._registry.server(server)) is None:
                raise ConfigError(f"There is no MCP server {server} in mcp_servers or in {self._registry.mcp_file}.")
            self.servers[server] = settings
        self._picks.append(name)

    def _unknown(self, name: str, setup: Setup) -> Tool:
        if name in MEMORY_TOOLS:
            raise ConfigError(f"{name} needs `memory`, with the namespaces that it may use.")
        advice = suggestion(name, [*self._registry.names(), *setup.saved])
        raise ConfigError(f"Unknown tool {name!r} in tools. {advice}{self._registry.broken()}")

    def picks(self, name: str) -> bool:
        """Where `tools` names some of a server's tools, the others are left out."""
        about = [pick for pick in self._picks if server_in(pick) == server_in(name)]
        return not about or name in about or f"mcp__{server_in(name)}" in about

    def check_picks(self, listed: Collection[str], answered: Collection[str]) -> None:
        for pick in self._picks:
            if server_in(pick) in answered and pick != f"mcp__{server_in(pick)}" and pick not in listed:
                raise ConfigError(f"Unknown tool {pick!r} in tools. {suggestion(pick, listed)}")
