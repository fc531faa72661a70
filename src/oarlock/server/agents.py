"""The routes for saved agents."""

from typing import Annotated, Any, Literal

from litestar import delete, get, patch, post, put
from litestar.params import BodyKwarg, FromPath, JSONBody, QueryParameter

from oarlock.protocol.api import AgentFiles, AgentRun, Page, Text
from oarlock.protocol.errors import SpecError
from oarlock.protocol.events import Result
from oarlock.protocol.records import AgentVersion
from oarlock.protocol.spec import AgentSpec
from oarlock.server.replies import (
    PAGE,
    RUNS,
    After,
    IfVersion,
    Key,
    Limit,
    Offset,
    Rt,
    numbered,
    page_of,
    run_in_new_session,
)

#: The runtime reads these itself, so that an error has its field and a suggestion.
Fields = Annotated[dict[str, Any], BodyKwarg(description="Fields of an AgentSpec.")]
Format = Annotated[Literal["yaml", "json", "md"], QueryParameter(description="The file's format.")]


@get("/agents")
async def list_agents(rt: Rt, limit: Limit = PAGE, after: After = None) -> Page[AgentSpec]:
    """The latest version of each agent, by name."""
    return page_of(await rt.agents.list(), limit, after, lambda spec: spec.name)


@post("/agents")
async def create_agent(rt: Rt, data: Fields) -> AgentSpec:
    """Save a new agent."""
    return await rt.agents.create(data)


@get("/agents/{name:str}")
async def get_agent(rt: Rt, name: FromPath[str]) -> AgentSpec:
    """An agent's latest version, or with `name@3` that one."""
    return await rt.agents.get(name)


@put("/agents/{name:str}")
async def save_agent(rt: Rt, name: FromPath[str], data: Fields, if_version: IfVersion = None) -> AgentSpec:
    """Save these fields as a new version."""
    if (data.get("name") or name) != name:
        raise SpecError("It is not the name in the path.", "name")
    return await rt.agents.save(data | {"name": name}, if_version=if_version)


@patch("/agents/{name:str}")
async def update_agent(rt: Rt, name: FromPath[str], data: Fields) -> AgentSpec:
    """Save a version with these fields changed. Null resets one."""
    return await rt.agents.update(name, **data)


@delete("/agents/{name:str}")
async def delete_agent(rt: Rt, name: FromPath[str]) -> None:
    """Delete an agent with all its versions."""
    await rt.agents.delete(name)


@get("/agents/{name:str}/versions")
async def list_versions(rt: Rt, name: FromPath[str], limit: Limit = PAGE, after: Offset = 0) -> Page[AgentVersion]:
    """An agent's versions, oldest first."""
    return numbered(await rt.agents.versions(name), limit, after)


@get("/agents/{name:str}/export")
async def export_agent(rt: Rt, name: FromPath[str], format: Format = "yaml") -> Text:
    """The agent as the text of a file."""
    return Text(await rt.agents.export(name, format))


@get("/agents/{name:str}/diff/{other:str}")
async def diff_agents(rt: Rt, name: FromPath[str], other: FromPath[str]) -> Text:
    """A unified diff, such as from `name@2` to `name@3`."""
    return Text(await rt.agents.diff(name, other))


@post("/agent-files", status_code=200)
async def import_agents(rt: Rt, data: JSONBody[AgentFiles]) -> Page[AgentSpec]:
    """Save the agents in YAML, JSON or Markdown texts, all or none."""
    return Page(await rt.agents.import_(data.files, check_only=data.check_only))


@post("/agents/{name:str}/run", **RUNS)
async def run_agent(rt: Rt, name: FromPath[str], data: JSONBody[AgentRun], header_key: Key = None) -> Result:
    """Run an agent in a new session."""
    return await run_in_new_session(rt, name, data, header_key)
