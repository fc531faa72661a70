"""A session's options in the forms that the agents share, and what their calls would touch."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from oarlock.permissions.decisions import Allow
from oarlock.permissions.policy import Call
from oarlock.protocol.access import Access
from oarlock.protocol.errors import ConfigError, RunnerError, ToolError
from oarlock.protocol.spec import McpServer
from oarlock.runners.contract import Agent, RunContext
from oarlock.runners.gate import has_callbacks
from oarlock.runners.installed.catalog import Known
from oarlock.runners.native.prompts import system_prompt
from oarlock.tools.mcp.config import expanded


def loads_project(agent: Agent) -> bool:
    """Whether the agent may load the project's settings of its own kind, which can run code."""
    return agent.setup.trust_project and agent.setup.spec.project_files


def environment(agent: Agent, known: Known, keys: Iterable[str]) -> dict[str, str]:
    """That of commands, with those of the providers' keys that the agent itself needs."""
    own = {name: os.environ[name] for name in keys if name in os.environ}
    return {**own, **agent.env, **known.env, **({} if loads_project(agent) else known.untrusted_env)}


def additions(agent: Agent, *, with_instructions: bool = False) -> str:
    """What goes after the agent's own system prompt."""
    setup = replace(agent.setup, spec=replace(agent.setup.spec, system_prompt=""))
    instructions = agent.instructions if with_instructions else {}
    return system_prompt(dataclasses.replace(agent, setup=setup, instructions=instructions))


def servers_of(agent: Agent) -> dict[str, McpServer]:
    found = {}
    for server in agent.servers:
        try:
            if not isinstance(server.target, McpServer):
                raise ConfigError("it runs in this process")
            if server.target.cwd or (server.target.start_timeout, server.target.call_timeout) != _USUAL_TIMEOUTS:
                raise ConfigError("that takes no `cwd` or time-outs")
            found[server.name] = expanded(server, agent.env)
        except ConfigError as error:
            raise ConfigError(
                f"The MCP server {server.name} cannot go to {agent.setup.spec.runner}: {error}."
            ) from None
    return found


_USUAL_TIMEOUTS = McpServer().start_timeout, McpServer().call_timeout


def mcp_access(agent: Agent, server: str) -> Access:
    """Only the servers that the caller passed run unasked."""
    return Access("custom" if any(own.name == server and not own.guarded for own in agent.servers) else "guarded")


def file_access(kind: Any, paths: Iterable[Any], cwd: str) -> Access:
    """Raises ToolError."""
    parts = []
    for path in paths:
        if not isinstance(path, str) or "\0" in path:
            raise ToolError(f"The call was not judged, as {path!r:.100} is not a path.")
        place = os.path.join(cwd, os.path.expanduser(path))
        parts.append(Access(kind, os.path.realpath(place), kind == "read", os.path.normpath(place)))
    if not parts:
        raise ToolError("The call was not judged, as it names no file.")
    return replace(parts[0], also=tuple(parts[1:]))


def check_unasked(ctx: RunContext, name: str, input: dict[str, Any], access: Access) -> None:
    """For a call that the agent made without asking, as its own settings may let it. Raises if a guard was passed."""
    agent, call = ctx.agent, Call(name, input, access)
    decision, grant = agent.policy.judge(call, agent.policy.forbids(call), ctx.root.granted)
    # With a grant, it is only the mode that would have asked.
    passed = has_callbacks(agent) or not agent.offers(name) or not (isinstance(decision, Allow) or grant)
    if agent.capabilities.permissions and passed:
        raise RunnerError(
            f"{agent.setup.spec.runner} made a {name} call without asking, which this session's guards should have "
            "judged, so it was stopped. Take what allows that call out of the agent's own settings."
        )
