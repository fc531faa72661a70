"""The routes for memory, secrets, files and schedules."""

from typing import Annotated, Any

from litestar import Request, Response, delete, get, post, put
from litestar.params import FromPath, JSONBody, QueryParameter
from msgspec.structs import asdict

from oarlock.protocol import api
from oarlock.protocol.api import Page
from oarlock.protocol.errors import NotFoundError
from oarlock.protocol.events import Result
from oarlock.protocol.records import FileInfo, MemoryEntry, Schedule, SecretInfo
from oarlock.server.replies import (
    BYTES,
    PAGE,
    RUNS,
    After,
    IfVersion,
    Limit,
    Rt,
    TakesBytes,
    download,
    page,
    page_of,
    raw_body,
    refuse_key,
    reply,
)

Namespace = Annotated[str, QueryParameter(description="The namespace.")]
Key = Annotated[str, QueryParameter(description="The entry's key.")]


@get("/memory")
async def list_namespaces(rt: Rt, limit: Limit = PAGE, after: After = None) -> Page[str]:
    """The namespaces that have entries."""
    return page_of(await rt.memory.namespaces(), limit, after, str)


# Namespaces and keys may hold slashes, so they are not parts of the path.
@get("/memory/entries")
async def list_entries(rt: Rt, namespace: Namespace, limit: Limit = PAGE, after: After = None) -> Page[MemoryEntry]:
    """A namespace's entries, by key."""
    return page(await rt.memory.list(namespace, limit=limit + 1, after=after), limit, lambda entry: entry.key)


@get("/memory/search")
async def search_memory(
    rt: Rt,
    q: Annotated[str, QueryParameter(description="The words.")],
    namespace: Annotated[str | None, QueryParameter(description="Only in this namespace.")] = None,
    limit: Limit = 20,
) -> Page[MemoryEntry]:
    """The entries with any of the words, best first."""
    return Page(await rt.memory.search(q, namespace=namespace, limit=limit))


@get("/memory/entry")
async def get_entry(rt: Rt, namespace: Namespace, key: Key) -> MemoryEntry:
    """One entry."""
    if (entry := await rt.memory.get(namespace, key)) is None:
        raise NotFoundError(f"There is no {key!r} in {namespace}.")
    return entry


@put("/memory/entry")
async def set_entry(rt: Rt, namespace: Namespace, key: Key, data: JSONBody[api.MemoryValue]) -> MemoryEntry:
    """Write an entry."""
    return await rt.memory.set(namespace, key, data.value, if_version=data.if_version)


@delete("/memory/entry")
async def delete_entry(rt: Rt, namespace: Namespace, key: Key, if_version: IfVersion = None) -> None:
    """Delete an entry."""
    await rt.memory.delete(namespace, key, if_version=if_version)


@get("/secrets")
async def list_secrets(rt: Rt, limit: Limit = PAGE, after: After = None) -> Page[SecretInfo]:
    """The secrets' names. No route gives a value."""
    return page_of(await rt.secrets.list(), limit, after, lambda info: info.name)


@put("/secrets/{name:str}")
async def set_secret(rt: Rt, name: FromPath[str], data: JSONBody[api.SecretValue]) -> SecretInfo:
    """Store a secret, or replace it."""
    return await rt.secrets.set(name, data.value)


@delete("/secrets/{name:str}")
async def delete_secret(rt: Rt, name: FromPath[str]) -> None:
    """Delete a secret."""
    await rt.secrets.delete(name)


@get("/files")
async def list_files(rt: Rt, limit: Limit = PAGE, after: After = None) -> Page[FileInfo]:
    """The uploads, newest first."""
    return page(await rt.files.list(limit=limit + 1, after=after), limit, lambda info: info.id)


@post("/files", operation_class=TakesBytes)
async def upload_file(
    rt: Rt, request: Request[Any, Any, Any], name: Annotated[str, QueryParameter(description="The file's name.")]
) -> FileInfo:
    """Upload an image, a PDF or text as the body. Its id goes into a run's `attachments`."""
    return await rt.files.add(name, await raw_body(request))


@get("/files/{id:str}")
async def get_file(rt: Rt, id: FromPath[str]) -> FileInfo:
    """About an upload."""
    return await rt.files.get(id)


@get("/files/{id:str}/content", media_type=BYTES)
async def download_file(rt: Rt, id: FromPath[str]) -> Response[bytes]:
    """An upload's bytes."""
    file = await rt.files.read(id)
    return download(file.name, file.data)


@delete("/files/{id:str}")
async def delete_file(rt: Rt, id: FromPath[str]) -> None:
    """Delete an upload."""
    await rt.files.delete(id)


@get("/schedules")
async def list_schedules(rt: Rt, limit: Limit = PAGE, after: After = None) -> Page[Schedule]:
    """The schedules, by name."""
    return page_of(await rt.schedules.list(), limit, after, lambda schedule: schedule.name)


@post("/schedules")
async def create_schedule(rt: Rt, data: JSONBody[api.NewSchedule]) -> Schedule:
    """Add a schedule."""
    return await rt.schedules.create(**asdict(data))


@get("/schedules/{name:str}")
async def get_schedule(rt: Rt, name: FromPath[str]) -> Schedule:
    """One schedule."""
    return await rt.schedules.get(name)


@delete("/schedules/{name:str}")
async def delete_schedule(rt: Rt, name: FromPath[str]) -> None:
    """Delete a schedule."""
    await rt.schedules.delete(name)


@post("/schedules/{name:str}/pause", status_code=200)
async def pause_schedule(rt: Rt, name: FromPath[str]) -> Schedule:
    """Stop firing a schedule."""
    return await rt.schedules.pause(name)


@post("/schedules/{name:str}/resume", status_code=200)
async def resume_schedule(rt: Rt, name: FromPath[str]) -> Schedule:
    """Fire a paused schedule again, from its next time on."""
    return await rt.schedules.resume(name)


@post("/schedules/{name:str}/fire", **RUNS)
async def fire_schedule(rt: Rt, name: FromPath[str], data: JSONBody[api.Fire]) -> Result:
    """Run a schedule's agent now."""
    refuse_key()
    return await reply(rt, await rt.schedules.fire(name), data.mode)
