"""Joining a session's logged setup with the options, code and keys of this process."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec

from oarlock.models.contract import Model
from oarlock.models.endpoint import canonical_name, find_endpoint
from oarlock.models.providers import KEY_VARIABLES
from oarlock.models.remote import HttpModel
from oarlock.permissions.policy import Policy
from oarlock.protocol.errors import ConfigError, MissingCodeError
from oarlock.protocol.spec import AgentSpec, Setup
from oarlock.runners.contract import Agent
from oarlock.runtime.options import Options, suggestion
from oarlock.runtime.services import Services
from oarlock.tools.contract import Tool

#: Options whose values never enter the log.
_UNLOGGED = ("can_use_tool", "api_key", "headers", "env")
#: A shorter key is a placeholder, such as "dummy", and blanking it out would mangle ordinary text.
SHORTEST_SECRET = 16


def bind(services: Services, setup: Setup, options: Options) -> Agent:
    """Only what is in `options` overrides the log. What the log needs and this process lacks is an error."""
    given: Mapping[str, Any] = options
    if isinstance(name := given.get("model"), str):
        setup = _for_provider(setup, canonical_name(name, os.environ, services.config)[0])
    _require(services, setup, given)
    plain = {key: value for key, value in given.items() if key in AgentSpec.__struct_fields__}
    plain.pop("tools", None)
    spec = msgspec.structs.replace(setup.spec, **plain)
    needs = {key: tuple(given[key]) if isinstance(given[key], dict) else () for key in _UNLOGGED if given.get(key)}

    model, secrets = _model(services, spec, given)
    if not isinstance(given.get("model", ""), str):
        needs["model"] = (model.name,)
    named = given.get("tools", spec.tools)
    candidates = _tools(services, services.tools.builtin_names() if named is None else named)
    tools = _offered(services, candidates, spec)
    if custom := tuple(name for name, item in candidates.items() if not services.tools.is_builtin(item)):
        needs["tools"] = custom

    cwd = given.get("cwd", setup.cwd)
    local = any(map(services.tools.is_builtin, tools.values()))
    if local and not os.path.isdir(cwd):
        raise ConfigError(f"The session's working directory, {cwd}, is gone. Pass another as `cwd`.")
    setup = Setup(
        spec=msgspec.structs.replace(spec, model=model.name, tools=None if named is None else tuple(candidates)),
        cwd=cwd,
        add_dirs=given.get("add_dirs", setup.add_dirs),
        host=services.host_id if local else None,
        needs=needs,
    )
    environ = dict(os.environ)
    secrets += tuple(environ.pop(name).strip() for name in KEY_VARIABLES if name in environ)
    secrets = tuple({secret for secret in secrets if len(secret) >= SHORTEST_SECRET})
    return Agent(
        setup=setup,
        model=model,
        max_retries=services.config.max_retries,
        tools=tools,
        policy=Policy(
            spec.permission_mode, (cwd, *setup.add_dirs), frozenset(spec.allowed_tools or ()), services.private_paths
        ),
        can_use_tool=options.get("can_use_tool"),
        env={name: value for name, value in environ.items() if value not in secrets} | given.get("env", {}),
        secrets=secrets,
    )


def _for_provider(setup: Setup, provider: str) -> Setup:
    """One provider's endpoint and credentials are never carried over to another."""
    if (setup.spec.model or "").startswith(f"{provider}:"):
        return setup
    needs = {key: names for key, names in setup.needs.items() if key not in ("api_key", "headers")}
    return msgspec.structs.replace(setup, spec=msgspec.structs.replace(setup.spec, base_url=None), needs=needs)


def _require(services: Services, setup: Setup, given: Mapping[str, Any]) -> None:
    missing = []
    for option, names in setup.needs.items():
        if option == "tools":
            names = tuple(n for n in names if not (own := services.tools.get(n)) or services.tools.is_builtin(own))
        if option not in given and (names or option != "tools"):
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


def _model(services: Services, spec: AgentSpec, given: Mapping[str, Any]) -> tuple[Model, tuple[str, ...]]:
    own = given.get("model", "")
    if not isinstance(own, str):
        if unused := [key for key in ("api_key", "base_url", "headers") if key in given]:
            raise ConfigError(f"{unused[0]} has no effect on a model object. Configure the object itself.")
        return own, ()
    config = services.config
    endpoint = find_endpoint(
        spec.model, given.get("api_key"), spec.base_url, given.get("headers", {}), os.environ, config
    )
    return HttpModel(endpoint, services.pool, config.idle_timeout), endpoint.secrets


def _tools(services: Services, items: tuple[Tool | str, ...]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for item in items:
        found = services.tools.get(item) if isinstance(item, str) else item
        if found is None:
            raise ConfigError(f"Unknown tool {item!r} in tools. {suggestion(str(item), services.tools.names())}")
        if tools.setdefault(found.name, found) is not found:
            raise ConfigError(f"Two tools are named {found.name!r}. Leave one out, or rename it with @tool(name=...).")
    return tools


def _offered(services: Services, tools: dict[str, Tool], spec: AgentSpec) -> dict[str, Tool]:
    for option, names, known in (
        ("allowed_tools", spec.allowed_tools or (), [*tools]),
        ("disallowed_tools", spec.disallowed_tools, [*tools, *services.tools.names()]),
    ):
        for name in names:
            if name not in known:
                raise ConfigError(f"{option} names {name!r}, which is not among the tools. {suggestion(name, known)}")
    allowed = tools if spec.allowed_tools is None else spec.allowed_tools
    return {name: item for name, item in tools.items() if name in allowed and name not in spec.disallowed_tools}
