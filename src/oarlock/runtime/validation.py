"""Refusing an agent that could not run, with the field at fault. It needs no key, and starts nothing."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_args

from oarlock.models.config import Tier
from oarlock.models.endpoint import canonical_name, checked_url, provider_in
from oarlock.permissions.rules import Rule
from oarlock.protocol.codec import encode
from oarlock.protocol.errors import ConfigError, SpecError
from oarlock.protocol.graph import Graph
from oarlock.protocol.names import (
    RESERVED,
    SECRET,
    checked_namespace,
    name_problem,
    only_names_secrets,
    split_reference,
    suggestion,
)
from oarlock.protocol.spec import AgentSpec, Setup
from oarlock.runners.contract import Capabilities
from oarlock.runners.output import OutputType
from oarlock.runtime.capabilities import unhonoured
from oarlock.runtime.merging import CREDENTIALS
from oarlock.runtime.modelling import FAMILIES
from oarlock.runtime.nesting import graph_model_problem
from oarlock.runtime.references import every, snapshot, why_missing
from oarlock.runtime.registry import MEMORY_TOOLS, SPARE_TOOLS
from oarlock.runtime.rulebook import could_name
from oarlock.runtime.services import Services
from oarlock.runtime.toolbox import Toolbox, server_in, tools_named_by
from oarlock.tools.mcp.config import checked_server, holds_a_secret, literal_secrets

_USE_A_SECRET = "Store it with `oarlock secrets set NAME`, and write ${secret:NAME} here."


@contextmanager
def _at(field: str) -> Iterator[None]:
    try:
        yield
    except SpecError:
        raise
    except ConfigError as error:
        raise SpecError(str(error), field) from None


def check_name(services: Services, name: str) -> None:
    if problem := name_problem(name):
        raise SpecError(problem if name else "An agent needs a name.", "name")
    if name.lower() in RESERVED:
        raise SpecError(
            f"`oarlock {name.lower()}` is a command, so no agent can be called that. Try my-{name}.", "name"
        )
    if name.startswith("mcp__") or name in MEMORY_TOOLS or services.tools.get(name):
        raise SpecError(f"A tool is called {name}, and agents can be tools too. Try {name}-agent.", "name")


async def check(services: Services, spec: AgentSpec, alongside: Mapping[str, AgentSpec]) -> None:
    """`alongside` has the agents that are being saved with it."""
    with _at("runner"):
        can = services.runners.capabilities(spec.runner)
        if (spec.runner == "graph") != bool(spec.graph):
            raise ConfigError("An agent with a graph runs on the runner graph, and no other does. Leave it out.")
    if spec.graph:
        from oarlock.runners.graph.shape import Shape

        Shape(spec.graph).check()
    setup = Setup(spec=spec, cwd=os.sep)
    for option in unhonoured(can, setup, {}):
        advice = "Put it on the agents of its nodes." if spec.graph else "Take it out, or use another runner."
        field = "output_schema" if option == "output_type" else option
        raise SpecError(f"The runner {spec.runner} cannot honour it. {advice}", field)
    _check_model(services, spec, can)
    _check_settings(spec)
    with _at(""):
        await services.vault.check_absent_from(spec, "The agent")
    saved = await snapshot(services, spec, alongside)
    for index, name in enumerate(spec.tools or ()):
        await _check_tool(services, spec, name, f"tools[{index}]", saved)
    if spec.graph:
        await _check_nodes(services, spec, spec.graph, saved)
    with _at("tools"):
        box = Toolbox(services, Setup(spec=spec, cwd=os.sep, saved=saved), {}, can)
    _check_rules(services, spec, can, box)


def _check_model(services: Services, spec: AgentSpec, can: Capabilities) -> None:
    models = {"model": spec.model, "fallback_model": spec.fallback_model}
    models |= {f"agents.{name}.model": agent.model for name, agent in spec.agents.items()}
    for field, name in models.items() if can.models or spec.graph else ():
        family = field != "model" and name in ("inherit", *FAMILIES)
        if name is not None and name.strip() not in get_args(Tier) and not family:
            with _at(field):
                canonical_name(name, {}, services.config)
    if spec.base_url:
        with _at("base_url"):
            checked_url(spec.base_url, "It", provider_in(spec.model or "") or "")
    if (spec.base_url or spec.api_key) and not spec.model and (can.models or spec.graph):
        raise SpecError("base_url and api_key need a model, as provider:id, to say whose they are.", "model")


def _check_settings(spec: AgentSpec) -> None:
    if spec.api_key and not only_names_secrets(spec.api_key):
        raise SpecError(f"A key is never saved with an agent. {_USE_A_SECRET}", "api_key")
    for field in ("env", "headers"):
        values: dict[str, str] = getattr(spec, field)
        for name in literal_secrets(values):
            raise SpecError(f"That looks like a secret. {_USE_A_SECRET}", f"{field}.{name}")
        for name, value in values.items():
            if not re.fullmatch(r"[^\s=\0]+", name) or "\0" in value or re.search(r"\$\{(?!secret:\w+\})", value):
                raise SpecError(
                    "Give a plain name, and text in which only ${secret:NAME} is filled in.", f"{field}.{name}"
                )
    for name, server in spec.mcp_servers.items():
        with _at(f"mcp_servers.{name}"):
            if holds_a_secret(checked_server(name, server, "the agent")):
                raise ConfigError(f"It seems to hold a secret. {_USE_A_SECRET}")
    for index, name in enumerate(spec.memory):
        with _at(f"memory[{index}]"):
            if checked_namespace(name).startswith("scratchpad:"):
                raise ConfigError("Write scratchpad, for the one of whichever run it is in.")
    if spec.output_schema is not None:
        try:
            OutputType(spec.output_schema)
        except ConfigError as error:
            raise SpecError(
                f"It is not a valid JSON Schema: {str(error).partition(': ')[2]}", "output_schema"
            ) from None
    for field in ("system_prompt", "append_system_prompt", "base_url"):
        if SECRET.search(getattr(spec, field) or ""):
            raise SpecError("A secret is only filled in for env, api_key, headers and mcp_servers.", field)
    for path in spec.sandbox.write if spec.sandbox else ():
        if not os.path.isabs(path):
            raise SpecError(f"{path!r:.100} must be an absolute path.", "sandbox.write")
    if (spec.max_daily_usd or spec.max_monthly_usd) and not spec.name:
        raise SpecError("A cap counts what an agent's name has spent, so it needs one.", "name")


async def _check_tool(services: Services, spec: AgentSpec, name: str, field: str, saved: Mapping[str, Any]) -> None:
    registry = services.tools
    with _at(field):
        if server := server_in(name):
            if server not in spec.mcp_servers and not registry.server(server):
                known = [*spec.mcp_servers, *(i.name[5:] for i in await registry.list() if i.source == "mcp")]
                raise ConfigError(f"There is no MCP server {server!r}. {suggestion(server, known)}")
        elif name in MEMORY_TOOLS:
            if not spec.memory:
                raise ConfigError(f"{name} needs `memory`, with the namespaces that it may use.")
        elif name.lower() == "none":
            raise ConfigError("For no tools, write [].")
        elif "(" in name:
            raise ConfigError(f"{name} is a rule. Put it in allowed_tools or permissions.")
        elif name not in saved and not registry.get(name):
            if split_reference(name)[1] is not None:
                raise ConfigError(await why_missing(services, name))
            advice = suggestion(name, [*registry.names(), *await every(services)])
            raise ConfigError(f"There is no tool or agent {name!r:.100}. {advice}{registry.broken()}")


async def _check_nodes(services: Services, spec: AgentSpec, graph: Graph, saved: Mapping[str, AgentSpec]) -> None:
    from oarlock.runners.graph.gates import verdict_field

    for index, node in enumerate(graph.nodes):
        field = f"graph.nodes[{index}]"
        if node.tool:
            if not services.tools.get(node.tool) and node.tool in await every(services):
                raise SpecError(f"That is an agent. Write `agent: {node.tool}`.", f"{field}.tool")
            await _check_tool(services, spec, node.tool, f"{field}.tool", {})
            if server_in(node.tool) and node.tool.count("__") < 2:
                raise SpecError(f"Name one of its tools: {node.tool}__TOOL.", f"{field}.tool")
            if node.tool in ("Agent", "Skill", "ExitPlanMode"):
                raise SpecError(f"{node.tool} is only of use to a model. Use an `agent` node.", f"{field}.tool")
            if tool := services.tools.get(node.tool):
                given = node.input if isinstance(node.input, dict) else {}
                _check_arguments(node.tool, tool.spec.input_schema, given, f"{field}.input")
        if node.agent and node.gate and node.gate.pass_phrase and saved[node.agent].output_schema:
            raise SpecError(
                f"{node.agent} answers in JSON. Use `verdict`, with its field.", f"{field}.gate.pass_phrase"
            )
        if "${secret:" in encode(node).decode():
            raise SpecError("Only the graph's `env` is filled in. Name the secret there, and use $VARIABLE.", field)
        if node.agent and node.gate and node.gate.verdict and (schema := saved[node.agent].output_schema):
            booleans = [name for name, part in schema.get("properties", {}).items() if _is_boolean(part)]
            if (name := verdict_field(node.gate)) not in booleans:
                problem = f"The output schema of {node.agent} has no boolean {name!r}. {suggestion(name, booleans)}"
                raise SpecError(problem, f"{field}.gate.verdict")
    for name in spec.mcp_servers.keys() - set(map(server_in, tools_named_by(spec))):
        raise SpecError("A graph's servers are for its `tool` nodes, and none uses this one.", f"mcp_servers.{name}")
    if wrong := graph_model_problem(spec.model, any(getattr(spec, key) for key in CREDENTIALS), saved):
        raise SpecError(wrong, "model")


def _is_boolean(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "boolean"


def _check_arguments(tool: str, schema: Mapping[str, Any], given: Mapping[str, Any], field: str) -> None:
    known = schema.get("properties", {})
    for name in given if schema.get("additionalProperties") is False else ():
        if name not in known:
            raise SpecError(f"{tool} has no such argument. {suggestion(name, known)}", f"{field}.{name}")
    if missing := [name for name in schema.get("required", ()) if name not in given]:
        raise SpecError(f"{tool} needs {', '.join(missing)}, as in {{{missing[0]}: '{{{{ input }}}}'}}.", field)


def _check_rules(services: Services, spec: AgentSpec, can: Capabilities, box: Toolbox) -> None:
    own = [*box.tools, *can.tools, *SPARE_TOOLS, *(box.below if spec.graph else ())]
    lists = {"allowed_tools": spec.allowed_tools, "disallowed_tools": spec.disallowed_tools}
    lists |= {f"permissions.{effect}": getattr(spec.permissions, effect) for effect in ("allow", "ask", "deny")}
    for name, agent in spec.agents.items():
        lists |= {f"agents.{name}.tools": agent.tools, f"agents.{name}.disallowed_tools": agent.disallowed_tools}
    for field, texts in lists.items():
        known = own if field == "allowed_tools" else [*own, *box.below, *services.tools.names()]
        for index, text in enumerate(texts or ()):
            with _at(f"{field}[{index}]"):
                rule = Rule(text, "allow" if field in ("allowed_tools", "permissions.allow") else "deny", field, ("/",))
                # The project that it runs in may bring MCP servers.
                if not any(map(rule.names, known)) and not could_name(rule, "mcp__"):
                    exists = field == "allowed_tools" and services.tools.get(rule.tool)
                    advice = "Add it to `tools`." if exists else suggestion(rule.tool, known)
                    raise ConfigError(f"It has no tool {rule.tool!r}. {advice}")
