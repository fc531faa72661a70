"""`Runtime.runners`: the runners that a runtime knows by name."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from oarlock.models.config import ModelsConfig
from oarlock.protocol.errors import ConfigError, MissingCodeError
from oarlock.protocol.names import suggestion
from oarlock.runners.callbacks import describe
from oarlock.runners.contract import Capabilities, Runner
from oarlock.runners.installed.catalog import known_agents
from oarlock.runners.installed.discovery import Report, RunnerInfo, locate, probed
from oarlock.runners.native.loop import native
from oarlock.runtime.capabilities import capabilities_of

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints


ENTRY_POINTS = "oarlock.runners"


class RunnerRegistry:
    """The runners that sessions can name."""

    def __init__(self, config: Callable[[], ModelsConfig]) -> None:
        self._config = config
        self._known: dict[str, Runner] = {"native": native}

    def register(self, name: str, runner: Runner) -> None:
        """Let sessions name this runner, and let this runtime continue the sessions that use it."""
        if name in ("native", "graph", "step") or not isinstance(name, str) or not name or not callable(runner):
            raise ConfigError(
                "Register a function of (ctx, emit), under a name other than 'native', 'graph' or 'step'."
            )
        capabilities_of(runner)
        self._known[name] = runner

    def names(self) -> list[str]:
        """With the coding agents that we know of, installed or not, and the runners that packages offer."""
        return list(dict.fromkeys([*self._known, *known_agents(self._config().acp), *sorted(_offered().names)]))

    async def discover(self, names: Sequence[str], probe: bool) -> Report:
        agents = known_agents(self._config().acp)

        async def about(name: str) -> RunnerInfo:
            if name in agents and name not in self._known:
                info = locate(name, agents[name], os.environ)
                return await probed(info, agents[name], os.environ) if probe else info
            info = RunnerInfo(name=name, title=name, protocol="python", found=False, capabilities=Capabilities())
            try:
                return replace(info, found=True, capabilities=self.capabilities(name))
            except ConfigError as error:
                if name not in self.names():
                    raise
                return replace(info, problem=str(error), install="reinstall its package")

        return Report(tuple(await asyncio.gather(*map(about, names or self.names()))))

    def get(self, name: str) -> Runner | None:
        if name == "graph":
            from oarlock.runners.graph.runner import graph

            return graph
        if name not in self._known and (known := known_agents(self._config().acp).get(name)):
            from oarlock.runners.installed.runner import installed_runner

            return installed_runner(name, known, self._config().idle_timeout)
        if name not in self._known and name in (offered := _offered()).names:
            try:
                self.register(name, offered[name].load())
            except Exception as error:
                raise ConfigError(
                    f"Cannot load the runner {name} ({offered[name].value}): {describe(error)}"
                ) from error
        return self._known.get(name)

    def capabilities(self, name: str) -> Capabilities:
        return capabilities_of(self.choose(name, None))

    def choose(self, given: str | Runner | None, logged: str | None) -> Runner:
        if callable(given):
            return given
        if runner := self.get(given or logged or "native"):
            return runner
        if given is None:
            raise MissingCodeError(
                f"This session's runner, {logged}, is not known to this process. Register it, or pass it as `runner`."
            )
        raise ConfigError(f"Unknown runner {given!r}. {suggestion(given, self.names())}")

    def __len__(self) -> int:
        return len(self._known)


def _offered() -> "EntryPoints":
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINTS)
