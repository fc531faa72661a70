"""A session's logged setup with this process's options laid over it, and what the process must bring for that."""

from collections.abc import Mapping
from typing import Any, cast

from msgspec.structs import replace

from oarlock.models.endpoint import canonical_name, provider_in
from oarlock.protocol.errors import ConfigError, MissingCodeError
from oarlock.protocol.names import only_names_secrets
from oarlock.protocol.spec import AgentSpec, Setup
from oarlock.runners.callbacks import name_of
from oarlock.runtime.options import NAMING_SECRETS, Options
from oarlock.runtime.services import Services
from oarlock.tools.contract import Tool
from oarlock.tools.mcp.config import can_be_logged

CREDENTIALS = ("api_key", "headers", "base_url")
_SETUP_DEFAULTS: dict[str, Any] = {"add_dirs": (), "trust_project": False, "metadata": {}}


def merged(services: Services, setup: Setup, given: Mapping[str, Any], *, mid_run: bool, our_models: bool) -> Setup:
    """A None in `given` resets its option. Models and tools are still as they were named."""
    runner = given.get("runner", setup.spec.runner) or "native"
    if (runner := runner if isinstance(runner, str) else name_of(runner)) != setup.spec.runner:
        if mid_run:
            raise ConfigError(f"This run began on the runner {setup.spec.runner}, and cannot go on with {runner}.")
        # A model's name means something else to each runner.
        setup = without_model(setup)
    if isinstance(name := given.get("model"), str) and our_models:
        setup = _for_provider(setup, canonical_name(name, services.model_environ(), services.config)[0])
    require(services, setup, given, mid_run=mid_run)
    fields = {key: value for key, value in given.items() if key in AgentSpec.__struct_fields__}
    fields = {key: getattr(AgentSpec(), key) if value is None else value for key, value in fields.items()}
    fields["runner"] = runner
    # A literal value is logged by name only.
    fields |= {key: getattr(AgentSpec(), key) for key in NAMING_SECRETS if _is_literal(given.get(key))}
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
        placed = {"trust_project": False, **placed, "trusted_files": None}
    return replace(setup, spec=replace(setup.spec, **fields), cwd=cwd, needs=needs_of(given), **placed)


def _is_literal(value: Any) -> bool:
    return bool(value) and not only_names_secrets(value)


def needs_of(given: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    needs = {"api_key": ()} if _is_literal(given.get("api_key")) else {}
    named = {
        "can_use_tool": [name_of(given["can_use_tool"])] if given.get("can_use_tool") else (),
        **{key: given[key] for key in ("headers", "env") if _is_literal(given.get(key))},
        "hooks": [f"{event} {hook.name}" for event, hooks in (given.get("hooks") or {}).items() for hook in hooks],
        "agents": [name for name, agent in (given.get("agents") or {}).items() if agent.tools or agent.model],
        "mcp_servers": [name for name, item in (given.get("mcp_servers") or {}).items() if not can_be_logged(item)],
        **{key: [given[key].name] for key in ("model", "fallback_model") if not isinstance(given.get(key), str | None)},
    }
    return {**needs, **{key: tuple(names) for key, names in named.items() if names}}


def code_for(setup: Setup | None, options: Options) -> Options:
    """Those of the options that a logged setup lacks, and none that would change it."""
    given = dict[str, Any](options)
    code = {key: given[key] for key in setup.needs if key in given} if setup else {}
    if setup and callable(runner := given.get("runner")) and name_of(runner) == setup.spec.runner:
        code["runner"] = runner
    if setup and (output := given.get("output_type")) and output.schema == setup.spec.output_schema:
        code["output_type"] = output
    if setup and "tools" in code:
        tools = {getattr(item, "name", item): item for item in code.pop("tools") or ()}
        if tools.keys() & set(setup.needs["tools"]):
            code["tools"] = [tools.get(name, name) for name in setup.spec.tools or ()]
    return cast(Options, code)


def matching_code(setup: Setup | None, options: Options) -> Options:
    """`code_for`, from options that were not given for this setup: only if they have just the names that it logged."""
    needs = {key: names for key, names in setup.needs.items() if key != "tools"} if setup else {}
    fits = setup and needs_of(options) == needs and options.get("base_url") == setup.spec.base_url
    return code_for(setup, options) if fits else {}


def provide(services: Services, options: Options) -> None:
    needs = needs_of(options)
    for other in services.provided:
        given, earlier = dict[str, Any](options), dict[str, Any](other)
        alike = needs_of(other) == needs and other.get("base_url") == options.get("base_url")
        if differing := [key for key in needs if alike and given[key] != earlier[key]]:
            raise ConfigError(
                f"Other options with the same names were provided before, so a session could get the wrong "
                f"{differing[0]}. Give them names of their own, or pass them to `answer` and `resume`."
            )
    services.provided.append(options)


def lent(services: Services, setup: Setup) -> Options:
    """The code and secrets that a session needs, from the provided options."""
    for options in services.provided:
        code = matching_code(setup, options)
        brought = {item.name for item in code.get("tools") or () if isinstance(item, Tool)}
        if code and all(name in brought or services.tools.get(name) for name in setup.needs.get("tools", ())):
            return code
    return {}


def _for_provider(setup: Setup, provider: str) -> Setup:
    """One provider's endpoint and credentials are never carried over to another."""
    if provider_in(setup.spec.model or "") == provider:
        return setup
    needs = {key: names for key, names in setup.needs.items() if key not in CREDENTIALS}
    return replace(setup, spec=replace(setup.spec, base_url=None, api_key=None, headers={}), needs=needs)


def without_model(setup: Setup) -> Setup:
    needs = {key: names for key, names in setup.needs.items() if key not in ("model", *CREDENTIALS)}
    spec = replace(setup.spec, model=None, base_url=None, api_key=None, headers={}, auth=None)
    return replace(setup, spec=spec, needs=needs)


def require(services: Services, setup: Setup, given: Mapping[str, Any], *, mid_run: bool) -> None:
    """A new prompt may bring other guards. A run that has begun keeps each of its own."""
    missing, brought = [], needs_of(given)
    for option, names in setup.needs.items():
        if option == "tools" and option not in given:
            names = tuple(n for n in names if not (own := services.tools.get(n)) or services.tools.is_builtin(own))
        lacking = option not in given and bool(names or option != "tools")
        if mid_run and option in ("hooks", "can_use_tool"):
            names = tuple(name for name in names if name not in brought.get(option, ()))
            lacking = bool(names)
        if lacking:
            missing.append(f"{option} ({', '.join(names)})" if names else option)
    if missing:
        raise MissingCodeError(
            f"This session was set up with {' and '.join(missing)}, which this process was not given. "
            "Continue it from Python, passing those again: create_agent(resume=..., ...); or over HTTP, as `options`."
        )
    if setup.host not in (None, services.host_id) and "cwd" not in given:
        raise MissingCodeError(
            f"This session works on the files of host {setup.host!r}, and this is {services.host_id!r}. Continue it "
            f"there, pass `cwd` to move it here, or set OARLOCK_HOST={setup.host} if this is the same machine."
        )
