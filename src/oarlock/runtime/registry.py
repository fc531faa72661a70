"""The tools that a runtime knows by name."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from oarlock.protocol.errors import ConfigError
from oarlock.tools.builtin import base_tools
from oarlock.tools.contract import Tool
from oarlock.tools.function import tool


def as_tool(item: Tool | Callable[..., Any]) -> Tool:
    if isinstance(item, Tool):
        return item
    if not callable(item):
        raise ConfigError(f"{item!r} is not a tool. Pass a function, a @tool or a tool's name.")
    return tool(item)


class ToolRegistry:
    def __init__(self) -> None:
        self._registered: dict[str, Tool] = {}

    @cached_property
    def _builtin(self) -> dict[str, Tool]:
        return {item.name: item for item in base_tools()}

    def register(self, item: Tool | Callable[..., Any]) -> Tool:
        """Let sessions name this tool, and let this runtime continue the sessions that use it."""
        made = as_tool(item)
        if made.name in self._builtin:
            raise ConfigError(f"{made.name} is the name of a built-in tool. Register yours under another.")
        self._registered[made.name] = made
        return made

    def get(self, name: str) -> Tool | None:
        return self._registered.get(name) or self._builtin.get(name)

    def names(self) -> list[str]:
        return [*self._builtin, *self._registered]

    def builtin_names(self) -> tuple[str, ...]:
        return tuple(self._builtin)

    def is_builtin(self, item: Tool) -> bool:
        return type(item) is type(self._builtin.get(item.name))
