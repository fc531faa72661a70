"""The routes that say what this install has, and what it has spent."""

from typing import Annotated, Any

from litestar import Request, Response, get, post
from litestar.params import JSONBody, QueryParameter

from oarlock.project.documents import comma_separated
from oarlock.protocol.api import Health, Page, Text, Trust
from oarlock.protocol.errors import UnavailableError
from oarlock.protocol.records import CostReport, Finding, ModelInfo, RuntimeInfo, ToolInfo
from oarlock.runners.installed.discovery import RunnerInfo
from oarlock.server.replies import PAGE, Limit, MayBeMarkdown, Offset, Rt, numbered

Names = Annotated[str, QueryParameter(description="Only these, with commas between.")]


@get("/health")
async def health(rt: Rt) -> Health:
    """Whether the server is up. It needs no token, and answers 503 while it drains."""
    if rt.stopping:
        raise UnavailableError("The server is stopping.")
    return Health("ok")


@get("/info")
async def info(rt: Rt) -> RuntimeInfo:
    """The version, and how many runs are active and queued."""
    return await rt.info()


@get("/brief", operation_class=MayBeMarkdown)
async def brief(rt: Rt, request: Request[Any, Any, Any]) -> Response[Text]:
    """What this install can do: Markdown, or with `Accept: application/json` an object."""
    text: Any = await rt.brief()
    return (
        Response(Text(text))
        if "json" in request.headers.get("accept", "")
        else Response(text, media_type="text/markdown")
    )


@get("/tools")
async def list_tools(rt: Rt, limit: Limit = PAGE, after: Offset = 0) -> Page[ToolInfo]:
    """The tools that agents can name, with the broken ones."""
    return numbered(await rt.tools.list(), limit, after)


@get("/runners")
async def list_runners(rt: Rt, names: Names = "", limit: Limit = PAGE, after: Offset = 0) -> Page[RunnerInfo]:
    """The runners, and which are installed."""
    return numbered((await rt.discover(*comma_separated(names))).items, limit, after)


@post("/runners/probe", status_code=200)
async def probe_runners(rt: Rt, names: Names = "") -> Page[RunnerInfo]:
    """The runners, after starting each to ask for its version and login."""
    return Page(list((await rt.discover(*comma_separated(names), probe=True)).items))


@get("/models")
async def list_models(rt: Rt, limit: Limit = PAGE, after: Offset = 0) -> Page[ModelInfo]:
    """The tiers' models and the configured ones."""
    return numbered(await rt.models(), limit, after)


@get("/doctor")
async def doctor(rt: Rt, limit: Limit = PAGE, after: Offset = 0) -> Page[Finding]:
    """The state of the keys, the store, the agents and the optional programs."""
    return numbered(await rt.doctor(), limit, after)


@get("/cost")
async def cost(
    rt: Rt,
    by: Annotated[str, QueryParameter(description="Any of day, agent and model, with commas between.")] = "agent",
    since: Annotated[str | None, QueryParameter(description="The first day, such as 2026-03-01.")] = None,
    until: Annotated[str | None, QueryParameter(description="The last day.")] = None,
    agent: Annotated[str | None, QueryParameter(description="Only this agent's, with those that it called.")] = None,
) -> CostReport:
    """What was spent, over whole days in UTC."""
    return await rt.cost(by=comma_separated(by), since=since, until=until, agent=agent)


@post("/trust", status_code=200)
async def trust(rt: Rt, data: JSONBody[Trust]) -> Text:
    """Let a project's files allow tools and start MCP servers, or stop that. Returns its root."""
    return Text(await rt.trust(data.folder, data.trusted))
