"""The routes for runs, and for the events of runs and sessions."""

from typing import Annotated

from litestar import Response, get, post
from litestar.params import FromPath, HeaderParameter, JSONBody, QueryParameter

from oarlock.protocol.api import Attach, Continuation, EventPage, NewRun, Page, Rerun
from oarlock.protocol.errors import NotFoundError
from oarlock.protocol.events import Event, Result
from oarlock.protocol.records import Comparison, RunDetail, RunInfo, RunStatus
from oarlock.server import sse
from oarlock.server.replies import (
    PAGE,
    RUNS,
    After,
    Key,
    Limit,
    Offset,
    Rt,
    numbered,
    options_of,
    page,
    refuse_key,
    reply,
    run_in_new_session,
)

Since = Annotated[int | None, QueryParameter(ge=0, lt=1 << 53, description="Start after this number.")]
Follow = Annotated[bool, QueryParameter(description="With false, stop at the end of the log.")]
LastEventId = Annotated[
    int | None, HeaderParameter(name="Last-Event-ID", ge=0, lt=1 << 53, description="Overrides `since`.")
]


def _both(path: str) -> list[str]:
    return [f"/runs/{{id:str}}/{path}", f"/sessions/{{id:str}}/{path}"]


@get("/runs")
async def list_runs(
    rt: Rt,
    agent: Annotated[str | None, QueryParameter(description="Only this agent's, wherever it ran.")] = None,
    status: Annotated[RunStatus | None, QueryParameter(description="Only those with this status.")] = None,
    schedule: Annotated[str | None, QueryParameter(description="Only this schedule's.")] = None,
    search: Annotated[str | None, QueryParameter(description="Words of the title, the agent or the id.")] = None,
    limit: Limit = PAGE,
    after: After = None,
) -> Page[RunInfo]:
    """The runs, newest first."""
    found = await rt.runs.list(
        agent=agent, status=status, schedule=schedule, search=search, limit=limit + 1, after=after
    )
    return page(found, limit, lambda run: run.id)


@post("/runs", **RUNS)
async def start_run(rt: Rt, data: JSONBody[NewRun], header_key: Key = None) -> Result:
    """Run a prompt in a new session: by default with the coding agent."""
    return await run_in_new_session(rt, {} if data.agent is None else data.agent, data, header_key)


@get("/runs/{id:str}")
async def get_run(rt: Rt, id: FromPath[str]) -> RunDetail:
    """A run with its input and its result so far."""
    return await rt.runs.get(id)


@get("/runs/{id:str}/tree")
async def get_tree(rt: Rt, id: FromPath[str], limit: Limit = PAGE, after: Offset = 0) -> Page[RunInfo]:
    """The run and all below it, each after its parent."""
    return numbered(await rt.runs.tree(id), limit, after)


@post("/runs/{id:str}/rerun", **RUNS)
async def rerun(rt: Rt, id: FromPath[str], data: JSONBody[Rerun]) -> Result:
    """Run the same prompt again, with another version or other options."""
    refuse_key()
    return await reply(rt, await rt.runs.rerun(id, version=data.version, **options_of(data.options)), data.mode)


@get("/runs/{id:str}/compare/{other:str}")
async def compare_runs(rt: Rt, id: FromPath[str], other: FromPath[str]) -> Comparison:
    """Two runs, the options that differ, and a diff of their answers."""
    return await rt.runs.compare(id, other)


@post(_both("resume"), **RUNS)
async def resume(rt: Rt, id: FromPath[str], data: JSONBody[Continuation]) -> Result:
    """Continue an unfinished run that has no process."""
    return await reply(rt, await rt.resume(id, **options_of(data.options)), data.mode)


@post(_both("attach"), **RUNS)
async def attach(rt: Rt, id: FromPath[str], data: JSONBody[Attach]) -> Result:
    """Wait for a run's next result, or get its final one."""
    return await reply(rt, await rt.attach(id, after=data.after, **options_of(data.options)), data.mode)


@post(_both("cancel"), status_code=200)
async def cancel(rt: Rt, id: FromPath[str]) -> Result | None:
    """End a run with all of its tree. Null if it had already ended."""
    return await rt.cancel(id)


@get(_both("log"))
async def read_log(rt: Rt, id: FromPath[str], limit: Limit = PAGE, after: Offset = 0) -> EventPage:
    """The events so far, a page at a time."""
    events: list[Event] = []
    async for event in rt.events(id, after=after):
        if len(events) == limit:
            return EventPage(events, str(events[-1].seq))
        events.append(event)
    return EventPage(events)


@get(_both("events"), media_type=sse.MEDIA_TYPE)
async def stream_events(
    rt: Rt, id: FromPath[str], since: Since = None, follow: Follow = True, last: LastEventId = None
) -> Response[str]:
    """The events as a stream: those so far, and then live. A run's ends with its final result."""
    try:
        await rt.sessions.get(id)
    except NotFoundError:
        await rt.runs.tree(id)
    return sse.stream(rt, rt.events(id, after=(since if last is None else last) or 0, follow=follow))


@get("/changes", media_type=sse.MEDIA_TYPE)
async def stream_changes(rt: Rt, since: Since = None, last: LastEventId = None) -> Response[str]:
    """A stream of the changes to all runs and to the inbox: by default from now on."""
    after = since if last is None else last
    after = (await rt.info()).last_change if after is None else after
    return sse.stream(rt, rt.changes(after=after), at=after)
