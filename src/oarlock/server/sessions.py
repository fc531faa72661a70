"""The routes for sessions."""

from typing import Annotated, Any

from litestar import Request, Response, delete, get, patch, post
from litestar.params import FromPath, JSONBody, QueryParameter

from oarlock.protocol import api
from oarlock.protocol.api import Page
from oarlock.protocol.content import Message
from oarlock.protocol.errors import NotFoundError
from oarlock.protocol.events import Result, Rewound
from oarlock.protocol.records import RunInfo, SessionInfo
from oarlock.runtime.runtime import Runtime
from oarlock.runtime.session import Session
from oarlock.server.replies import (
    BYTES,
    PAGE,
    RUNS,
    After,
    Key,
    Limit,
    Offset,
    Rt,
    TakesBytes,
    attachments_of,
    download,
    numbered,
    option_of,
    options_of,
    outcome,
    page,
    raw_body,
    reply,
)


async def _handle(rt: Runtime, id: str, body: api.SessionRun | api.Reconfigured) -> Session:
    """It is never closed, as that would cancel the session's run."""
    session = await rt.open(resume=id)
    session.configure(**dict.fromkeys(map(option_of, body.reset)) | options_of(body.options))
    return session


@get("/sessions")
async def list_sessions(
    rt: Rt,
    cwd: Annotated[str | None, QueryParameter(description="Only those that work in this folder.")] = None,
    limit: Limit = PAGE,
    after: After = None,
) -> Page[SessionInfo]:
    """The sessions, newest first."""
    return page(await rt.sessions.list(limit=limit + 1, after=after, cwd=cwd), limit, lambda info: info.id)


@post("/sessions")
async def create_session(rt: Rt, data: JSONBody[api.NewSession]) -> SessionInfo:
    """A new session with no run yet."""
    session = await rt.open(agent=data.agent, id=data.id, **options_of(data.options))
    await session.save()
    return await rt.sessions.get(session.id)


@get("/sessions/latest")
async def latest_session(rt: Rt, cwd: Annotated[str, QueryParameter(description="The folder.")] = ".") -> SessionInfo:
    """The session that last worked in a folder."""
    if (id := await rt.latest_session(cwd)) is None:
        raise NotFoundError("No session has worked in that folder.")
    return await rt.sessions.get(id)


@post("/sessions/import", operation_class=TakesBytes)
async def import_session(
    rt: Rt,
    request: Request[Any, Any, Any],
    trust: Annotated[bool, QueryParameter(description="Let it be continued, with the options that it holds.")] = False,
    name: Annotated[str, QueryParameter(description="What an error calls it.")] = "the export",
) -> SessionInfo:
    """Add an export. Without `trust` it can only be read."""
    return await rt.sessions.import_(await raw_body(request), trust=trust, name=name)


@post("/sessions/prune", status_code=200)
async def prune_sessions(rt: Rt, data: JSONBody[api.Prune]) -> api.Pruned:
    """Delete the sessions that have been idle for so long."""
    return api.Pruned(await rt.sessions.prune(data.days))


@post("/sessions/reindex", status_code=200)
async def reindex_sessions(rt: Rt) -> api.Reindexed:
    """Derive the lists from the logs again."""
    return api.Reindexed(await rt.sessions.reindex())


@get("/sessions/{id:str}")
async def get_session(rt: Rt, id: FromPath[str]) -> SessionInfo:
    """One session."""
    return await rt.sessions.get(id)


@patch("/sessions/{id:str}")
async def rename_session(rt: Rt, id: FromPath[str], data: JSONBody[api.Rename]) -> SessionInfo:
    """Give a session a title."""
    return await rt.sessions.rename(id, data.title)


@delete("/sessions/{id:str}")
async def delete_session(rt: Rt, id: FromPath[str]) -> None:
    """Delete a session for good."""
    await rt.sessions.delete(id)


@get("/sessions/{id:str}/messages")
async def list_messages(rt: Rt, id: FromPath[str], limit: Limit = PAGE, after: Offset = 0) -> Page[Message]:
    """The conversation so far."""
    return numbered(await (await rt.open(resume=id)).messages(), limit, after)


@get("/sessions/{id:str}/runs")
async def list_session_runs(rt: Rt, id: FromPath[str], limit: Limit = PAGE, after: Offset = 0) -> Page[RunInfo]:
    """A session's runs with their children, in the order that they began."""
    return numbered(await rt.runs.list(id), limit, after)


@post("/sessions/{id:str}/runs", **RUNS)
async def prompt_session(rt: Rt, id: FromPath[str], data: JSONBody[api.SessionRun], header_key: Key = None) -> Result:
    """Give a session its next prompt. The options become the session's."""
    session, files = await _handle(rt, id, data), await attachments_of(rt, data)
    run = await session.send(
        data.input, attachments=files, queue=data.queue, idempotency_key=header_key or data.idempotency_key
    )
    return await reply(rt, run, data.mode)


@post("/sessions/{id:str}/steer", status_code=204)
async def steer_session(rt: Rt, id: FromPath[str], data: JSONBody[api.Input]) -> None:
    """Say something to the run that is going on."""
    await (await rt.open(resume=id)).steer(data.input, attachments=await attachments_of(rt, data))


@post("/sessions/{id:str}/compact", status_code=200)
async def compact_session(rt: Rt, id: FromPath[str], data: JSONBody[api.Compact]) -> Result:
    """Replace the history that the model is sent by a summary."""
    session = await _handle(rt, id, data)
    return await outcome(lambda: session.compact(data.instructions))


@post("/sessions/{id:str}/clear")
async def clear_session(rt: Rt, id: FromPath[str], data: JSONBody[api.Reconfigured]) -> SessionInfo:
    """A new, empty session with the same options."""
    session = await _handle(rt, id, data)
    await session.clear()
    await session.save()
    return await rt.sessions.get(session.id)


@post("/sessions/{id:str}/fork")
async def fork_session(rt: Rt, id: FromPath[str], data: JSONBody[api.Fork]) -> SessionInfo:
    """A new session with a copy of the conversation, or of its start."""
    return await rt.sessions.fork(id, at=data.at, before=data.before)


@post("/sessions/{id:str}/rewind", status_code=200)
async def rewind_session(rt: Rt, id: FromPath[str], data: JSONBody[api.Rewind]) -> Rewound:
    """Take the conversation back, by default by one run."""
    return await rt.sessions.rewind(id, at=data.at, before=data.before, files=data.files)


@get("/sessions/{id:str}/export", media_type=BYTES)
async def export_session(rt: Rt, id: FromPath[str]) -> Response[bytes]:
    """The session as JSON lines."""
    return download(f"{id}.jsonl", await rt.sessions.export(id))


@get("/sessions/{id:str}/blobs/{digest:str}", media_type=BYTES)
async def download_blob(rt: Rt, id: FromPath[str], digest: FromPath[str]) -> Response[bytes]:
    """A file that one of a session's events names as `blob`."""
    return download(digest, await rt.sessions.blob(id, digest))


@get("/sessions/{id:str}/file", media_type=BYTES)
async def download_work_file(
    rt: Rt, id: FromPath[str], path: Annotated[str, QueryParameter(description="Inside the working directory.")]
) -> Response[bytes]:
    """A file from a session's working directory."""
    return download(path.rpartition("/")[2], await rt.sessions.read_file(id, path))
