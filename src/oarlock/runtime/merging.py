"""A session's logged setup with this process's options laid over it, and what the process must bring for that."""

import os
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from oarlock.models.endpoint import canonical_name
from oarlock.protocol.errors import MissingCodeError
from oarlock.protocol.spec import AgentSpec, Setup
from oarlock.runtime.services import Services
from oarlock.tools.mcp.config import can_be_logged

CREDENTIALS = ("api_key", "headers", "base_url")
_SETUP_DEFAULTS = {"add_dirs": (), "trust_project": False}


def merged(services: Services, setup: Setup, given: Mapping[str, Any], *, mid_run: bool) -> Setup:
    """A None in `given` resets its option. Models and tools are still as they were named."""
    if isinstance(name := given.get("model"), str):
        setup = _for_provider(setup, canonical_name(name, os.environ, services.config)[0])
    require(services, setup, given, mid_run=mid_run)
    fields = {key: value for key, value in given.items() if key in AgentSpec.__struct_fields__}
    fields = {key: getattr(AgentSpec(), key) if value is None else value for key, value in fields.items()}
    for key in ("model", "fallback_model"):
        if given.get(key):
            fields[key] = getattr(given[key], "name", given[key])
    if given.get("tools") is not None:
        fields["tools"] = tuple(getattr(item, "name", item) for item in given["tools"])
    if given.get("agents"):
        fields["agents"] = {name: agent.definition for name, agent in given["agents"].items()}
    if given.get("mcp_servers"):
        fields["mcp_servers"] = {name: item for name, item in given["mcp_servers"].items() if can_be_logged(item)}
    if "output_type" in given:
        fields["output_schema"] = given["output_type"] and given["output_type"].schema
    placed = {key: given[key] or default for key, default in _SETUP_DEFAULTS.items() if key in given}
    cwd = given.get("cwd") or setup.cwd
    if cwd != setup.cwd:
        placed.setdefault("trust_project", False)
    return replace(setup, spec=replace(setup.spec, **fields), cwd=cwd, needs=_needs(given), **placed)


def _needs(given: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    needs = {key: () for key in ("can_use_tool", "api_key") if given.get(key)}
    named = {
        "headers": given.get("headers") or (),
        "env": given.get("env") or (),
        "hooks": [f"{event} {hook.name}" for event, hooks in (given.get("hooks") or {}).items() for hook in hooks],
        "agents": [name for name, agent in (given.get("agents") or {}).items() if agent.tools or agent.model],
        "mcp_servers": [name for name, item in (given.get("mcp_servers") or {}).items() if not can_be_logged(item)],
        **{key: [given[key].name] for key in ("model", "fallback_model") if not isinstance(given.get(key), str | None)},
    }
    return {**needs, **{key: tuple(names) for key, names in named.items() if names}}


def _for_provider(setup: Setup, provider: str) -> Setup:
    """One provider's endpoint and credentials are never carried over to another."""
    if (setup.spec.model or "").startswith(f"{provider}:"):
        return setup
    needs = {key: names for key, names in setup.needs.items() if key not in CREDENTIALS}
    return replace(setup, spec=replace(setup.spec, base_url=None), needs=needs)


def require(services: Services, setup: Setup, given: Mapping[str, Any], *, mid_run: bool) -> None:
    """A new prompt may bring other hooks. A run that has begun keeps each of its own."""
    missing, brought = [], _needs(given)
    for option, names in setup.needs.items():
        if option == "tools":
            names = tuple(n for n in names if not (own := services.tools.get(n)) or services.tools.is_builtin(own))
        lacking = option not in given and bool(names or option != "tools")
        if mid_run and option in ("hooks", "can_use_tool"):
            names = tuple(name for name in names if name not in brought.get(option, ()))
            lacking = bool(names) or option not in brought
        if lacking:
            missing.append(f"{option} ({', '.join(names)})" if names else option)
    if missing:
        raise MissingCodeError(
            f"This session was set up with {' and '.join(missing)}, which this process was not given. "
            "Continue it from Python, passing those again: create_agent(resume=..., ...)."
        )
    if setup.host not in (None, services.host_id) and "cwd" not in given:
        raise MissingCodeError(
            f"This session works on the files of host {setup.host!r}, and this is {services.host_id!r}. Continue it "
            f"there, pass `cwd` to move it here, or set OARLOCK_HOST={setup.host} if this is the same machine."
        )
