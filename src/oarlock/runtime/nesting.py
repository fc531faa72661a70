"""Binding an agent along with the saved agents below it, and what those take from it."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from oarlock.models.endpoint import canonical_name
from oarlock.permissions.policy import Policy
from oarlock.protocol.errors import ConfigError, MissingCodeError
from oarlock.protocol.spec import AgentSpec, PermissionMode, Sandbox, Setup
from oarlock.runners.contract import Agent, Errand
from oarlock.runtime.binding import Above, Binding
from oarlock.runtime.merging import CREDENTIALS, lent
from oarlock.runtime.options import Options
from oarlock.runtime.references import snapshot
from oarlock.runtime.rulebook import Inherited
from oarlock.runtime.services import Services
from oarlock.runtime.toolbox import server_in

_GUARDING = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")
_WATCHING = ("PreCompact", "SubagentStart", "SubagentStop")


async def bind(
    services: Services, logged: Setup, options: Options, *, mid_run: bool, for_a_worker: bool = False
) -> Binding:
    """Every agent below is bound once too, so that a run does not begin, or go on, only to fail at its last node."""
    await services.vault.refresh()
    given: dict[str, Any] = {**(lent(services, logged) if services.provided else {}), **options}
    spec = logged.spec
    if "tools" in given:
        spec = replace(spec, tools=tuple(item for item in given["tools"] or () if isinstance(item, str)))
    saved = await snapshot(services, spec, logged.saved) if spec.tools or spec.graph else {}
    binding = Binding(services, replace(logged, saved=saved), given, mid_run=mid_run, for_a_worker=for_a_worker)
    await binding.preflight()
    agent = binding.agent
    try:
        local = await _check_below(binding, set())
    except ConfigError as error:
        raise MissingCodeError(str(error)) if mid_run else error from None
    if local:
        binding.agent = dataclasses.replace(agent, setup=replace(agent.setup, host=services.host_id))
    own = agent.setup.spec
    if own.graph and (problem := graph_model_problem(own.model, bool(_credentials(binding)), saved)):
        raise ConfigError(problem)
    return binding


def graph_model_problem(model: str | None, has_credentials: bool, saved: Mapping[str, AgentSpec]) -> str | None:
    if has_credentials:
        return None if model else "A graph's api_key, base_url and headers need a model too, to say whose they are."
    if model and not any(spec.runner == "native" and not spec.model for spec in saved.values()):
        return "A graph's model is for its native agents that name none, and this graph has no such agent."
    return None


async def _check_below(parent: Binding, seen: set[object]) -> bool:
    """Returns whether any of them works on this machine's files."""
    spec = parent.agent.setup.spec
    local = any(node.worktree for node in spec.graph.nodes) if spec.graph else False
    for errand in _errands_of(parent.agent):
        key = (spec.name, spec.version, errand.agent if isinstance(errand.agent, str) else errand.node)
        if key not in seen:
            seen.add(key)
            try:
                child = bind_child(parent, parent.agent, parent.agent.policy, errand)
                await child.preflight()
                local |= await _check_below(child, seen) or bool(child.agent.setup.host)
            except ConfigError as error:
                where = f"the node {errand.node}" if errand.node else f"the agent {errand.agent}"
                raise type(error)(f"In {where}: {error}") from None
    return local


def _errands_of(agent: Agent) -> Iterator[Errand]:
    spec = agent.setup.spec
    yield from (Errand(name) for name in spec.tools or () if name in agent.setup.saved)
    if spec.graph:
        from oarlock.runners.graph.steps import errand_for

        yield from (errand_for(node, "", "") for node in spec.graph.nodes)


def bind_child(parent: Binding, agent: Agent, policy: Policy, errand: Errand, began_on: str | None = None) -> Binding:
    """`agent` starts it: the parent's own, or a subagent of that. `began_on` is the model that its log names."""
    services, ours, above = parent.services, agent.setup, agent.setup.spec
    spec = ours.saved[errand.agent] if isinstance(errand.agent, str) else errand.agent
    is_step = spec is errand.agent
    can = None if is_step else services.runners.capabilities(spec.runner)
    given: dict[str, Any] = {
        "hooks": {event: hooks for event, hooks in agent.hooks.items() if event in _GUARDING},
        "can_use_tool": agent.can_use_tool,
        "env": {**parent.unfilled.get("env", {}), **spec.env} if can is None or "env" in can.options else None,
        **errand.code,
    }
    if can and (can.models or spec.graph):
        given |= _model_for(spec, parent) if above.graph or agent.capabilities.models else {}
        spec = spec if spec.model or given.get("model") else replace(spec, model=began_on)
    if is_step and spec.tools and (name := server_in(spec.tools[0])) is not None:
        servers = parent.given.get("mcp_servers") or above.mcp_servers
        given["mcp_servers"] = {name: servers[name]} if name in servers else None
    gated = can is None or can.permissions
    mode = _mode(policy.mode, spec.permission_mode)
    if not (gated or (can and can.asks) or mode in ("plan", "dontAsk")):
        mode = spec.permission_mode
    if (spec.permission_mode, mode) == ("acceptEdits", "dontAsk"):
        spec = replace(spec, permissions=replace(spec.permissions, allow=(*spec.permissions.allow, "Edit")))
    remembers = above.graph and (can is None or "memory" in can.options)
    spec = replace(
        spec,
        permission_mode=mode,
        sandbox=_sandbox(above.sandbox, spec.sandbox),
        memory=tuple(dict.fromkeys((*spec.memory, *(above.memory if remembers else ())))),
        output_schema=spec.output_schema or errand.output_schema,
        project_files=spec.project_files and (above.project_files or not gated),
    )
    restricting = [rule for rule in (*policy.rules, *agent.never) if rule.effect != "allow"]
    if can and not can.permissions and (restricting or (above.graph and above.allowed_tools is not None)):
        rule = restricting[0].text if restricting else "allowed_tools"
        raise ConfigError(f"The runner {spec.runner} cannot honour {rule}, which holds for all agents below.")
    setup = Setup(
        spec=spec,
        cwd=errand.cwd or ours.cwd,
        add_dirs=ours.add_dirs if gated or (can and can.asks) else (),
        trust_project=ours.trust_project and gated,
        trusted_files=ours.trusted_files,
        metadata=ours.metadata,
        saved=ours.saved if spec.graph or set(spec.tools or ()) & ours.saved.keys() else {},
    )
    rules = Inherited(policy.rules, agent.never, asks=policy.mode != "bypassPermissions")
    taken = Above(
        errand.node or spec.name,
        # An agent's `allowed_tools` lists its own tools. A graph has none, so its list is for its nodes.
        rules._replace(offers=agent.offers if above.graph else (parent.above.rules if parent.above else rules).offers),
        parent.secrets,
        parent.limit,
        _credentials(parent),
    )
    given = {key: value for key, value in given.items() if value}
    child = Binding(services, setup, given, mid_run=False, above=taken, for_a_worker=parent.for_a_worker)
    if watching := {event: hooks for event, hooks in agent.hooks.items() if event in _WATCHING and not is_step}:
        child.agent = dataclasses.replace(child.agent, hooks={**child.agent.hooks, **watching})
    return child


def _credentials(parent: Binding) -> Mapping[str, Mapping[str, Any]]:
    spec, known = parent.agent.setup.spec, parent.above.credentials if parent.above else {}
    own = {key: value for key in CREDENTIALS if (value := parent.unfilled.get(key) or getattr(spec, key))}
    ours = spec.graph or parent.agent.capabilities.models
    return {**known, _provider(parent.services, spec.model): own} if own and ours else known


def _provider(services: Services, model: str | None) -> str:
    with suppress(ConfigError):  # The agent's own binding says so.
        return canonical_name(model, services.model_environ(), services.config)[0]
    return ""


def _model_for(spec: AgentSpec, parent: Binding) -> Mapping[str, Any]:
    """Its caller's model if it names none; and the endpoint and key that its callers have for that provider."""
    model = parent.given.get("model")
    if not (spec.model or isinstance(model, str | None)):
        return {"model": model}
    name = spec.model or parent.agent.setup.spec.model
    shared = (
        {}
        if spec.base_url or spec.api_key or not name
        else _credentials(parent).get(_provider(parent.services, name), {})
    )
    return {"model": None if spec.model else name, **shared, "headers": {**shared.get("headers", {}), **spec.headers}}


def _mode(above: PermissionMode, own: PermissionMode) -> PermissionMode:
    if "plan" in (above, own):
        return "plan"
    return above if own == "default" or (above, own) == ("dontAsk", "acceptEdits") else own


def _sandbox(above: Sandbox | None, own: Sandbox | None) -> Sandbox | None:
    if above and own:
        return Sandbox(above.network and own.network, tuple(path for path in own.write if path in above.write))
    return above or own
