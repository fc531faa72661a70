"""The runners that a runtime knows by name, and the check that one can honour a session's options."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from oarlock.models.config import ModelsConfig
from oarlock.protocol.errors import ConfigError, MissingCodeError
from oarlock.protocol.names import suggestion
from oarlock.protocol.spec import AgentSpec, Setup
from oarlock.runners.callbacks import describe
from oarlock.runners.contract import Capabilities, Runner
from oarlock.runners.installed.catalog import known_agents
from oarlock.runners.installed.discovery import Report, RunnerInfo, locate, probed
from oarlock.runners.native.loop import native
from oarlock.runtime.options import NAMING_SECRETS, Options

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

ENTRY_POINTS = "oarlock.runners"
NATIVE = Capabilities(
    options=tuple(name for name in Options.__annotations__ if name != "auth"),
    permissions=True,
    runs_tools=True,
    models=True,
    compacts=True,
    durable=True,
    idle_timeout=None,
)
#: The host takes care of these, whatever the runner.
_HOSTED = ("runner", "cwd", "hooks")
#: These fields of a spec are no options.
_NO_OPTIONS = ("name", "version", "description", "graph", "max_daily_usd", "max_monthly_usd")
_OF_THE_GATE = ("permission_mode", "permissions", "allowed_tools", "disallowed_tools", "can_use_tool", "add_dirs")
_OF_THE_PROJECT = ("project_files", "trust_project")
_OF_MODELS = ("model", "api_key", "base_url", "headers")
_HOOK_NEEDS = {
    "PreToolUse": "permissions",
    "PermissionRequest": "permissions",
    "PostToolUse": "runs_tools",
    "PostToolUseFailure": "runs_tools",
    "PreCompact": "compacts",
    "SubagentStart": "models",
    "SubagentStop": "models",
}


def capabilities_of(runner: Runner) -> Capabilities:
    found = NATIVE if runner is native else getattr(runner, "capabilities", Capabilities())
    if not isinstance(found, Capabilities):
        raise ConfigError(f"A runner's `capabilities` must be a Capabilities, not {found!r:.100}.")
    for name in set(found.options) - Options.__annotations__.keys() if found is not NATIVE else ():
        raise ConfigError(f"A runner declares the unknown option {name!r}. {suggestion(name, Options.__annotations__)}")
    return found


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


def options_in(setup: Setup, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set, whether they were logged or given now."""
    default, spec = AgentSpec(), setup.spec
    fields = (name for name in spec.__struct_fields__ if name not in _NO_OPTIONS)
    logged = {name: value for name in fields if (value := getattr(spec, name)) != getattr(default, name)}
    logged |= {name: given[name] for name in NAMING_SECRETS if name in logged and name in given}
    if schema := logged.pop("output_schema", None):
        logged["output_type"] = schema
    logged |= {name: value for name in ("add_dirs", "trust_project") if (value := getattr(setup, name))}
    return {name: given[name] for name in setup.needs if name in given} | logged


def unhonoured(can: Capabilities, setup: Setup, given: Mapping[str, Any]) -> list[str]:
    honoured = {*_HOSTED, *can.options, *(_OF_THE_GATE if can.permissions else ()), *(_OF_MODELS if can.models else ())}
    honoured.update(_OF_THE_PROJECT if can.permissions and (can.local or "tools" in can.options) else ())
    if can.asks and not can.permissions:
        spec = setup.spec
        widening = {
            "permission_mode": spec.permission_mode in ("acceptEdits", "bypassPermissions"),
            "permissions": not (spec.permissions.ask or spec.permissions.deny),
            "add_dirs": True,
        }
        honoured.update(name for name, only_widens in widening.items() if only_widens)
    refused = [name for name in options_in(setup, given) if name not in honoured]
    needs = {event: _HOOK_NEEDS.get(event) for event in given.get("hooks") or () if not setup.spec.graph}
    return refused + [f"a {event} hook" for event, needed in needs.items() if needed and not getattr(can, needed)]


def check_honoured(can: Capabilities, setup: Setup, given: Mapping[str, Any]) -> None:
    """An option that would have no effect is refused, above all a restriction."""
    if (setup.spec.runner == "graph") != bool(setup.spec.graph):
        raise ConfigError("An agent with a graph runs on the runner graph, and no other agent does.")
    if refused := unhonoured(can, setup, given):
        raise ConfigError(
            f"The runner {setup.spec.runner} cannot honour {' or '.join(refused)}. Leave that out, or use another "
            "runner. If the session had it before, reset it with configure(...=None)."
        )
