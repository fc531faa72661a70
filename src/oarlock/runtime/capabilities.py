"""What a runner declares, and the check that it can honour a session's options."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from oarlock.protocol.errors import ConfigError
from oarlock.protocol.names import suggestion
from oarlock.protocol.spec import AgentSpec, Setup
from oarlock.runners.contract import Capabilities, Runner
from oarlock.runners.native.loop import native
from oarlock.runtime.options import NAMING_SECRETS, Options

if TYPE_CHECKING:
    pass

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
