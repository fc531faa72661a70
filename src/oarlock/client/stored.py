"""What a server keeps. Each class has the methods of the Runtime's attribute of that name, which document them."""

import builtins
from collections.abc import Mapping
from typing import Any, Literal, Unpack

from oarlock.client.session import RemoteRun, started
from oarlock.client.transport import part
from oarlock.client.wire import Wire, fields_of
from oarlock.protocol import api
from oarlock.protocol.errors import ConfigError, NotFoundError, SpecError
from oarlock.protocol.events import Rewound
from oarlock.protocol.names import check_secret_name, name_problem
from oarlock.protocol.records import (
    AgentVersion,
    Comparison,
    FileInfo,
    MemoryEntry,
    RunDetail,
    RunInfo,
    RunStatus,
    Schedule,
    SecretInfo,
    SessionInfo,
    ToolInfo,
)
from oarlock.protocol.spec import AgentSpec
from oarlock.runtime import branching
from oarlock.runtime.agents import Spec
from oarlock.runtime.branching import Point
from oarlock.runtime.options import Options, StrPath
from oarlock.tools.contract import Attachment


class _Remote:
    def __init__(self, wire: Wire) -> None:
        self._wire, self._http = wire, wire.http


class Agents(_Remote):
    async def get(self, reference: str) -> AgentSpec:
        return await self._http.get(_agent(reference), AgentSpec)

    async def list(self) -> builtins.list[AgentSpec]:
        return await self._http.items("/agents", AgentSpec)

    async def versions(self, name: str) -> builtins.list[AgentVersion]:
        return await self._http.items(f"{_agent(name)}/versions", AgentVersion)

    async def save(self, spec: Spec, *, if_version: int | None = None) -> AgentSpec:
        fields = fields_of(spec)
        if problem := name_problem(name := fields.get("name") if isinstance(fields, dict) else None):
            raise SpecError(problem if name else "An agent needs a name.", "name")
        return await self._http.send("PUT", f"/agents/{name}", AgentSpec, fields, if_version=if_version)

    async def create(self, spec: Spec) -> AgentSpec:
        return await self._http.send("POST", "/agents", AgentSpec, fields_of(spec))

    async def update(self, name: str, /, **changes: Any) -> AgentSpec:
        return await self._http.send("PATCH", _agent(name), AgentSpec, changes)

    async def load(self, *files: StrPath, check_only: bool = False) -> builtins.list[AgentSpec]:
        from oarlock.project.agent_files import read

        return await self.import_(read(files), check_only=check_only)

    async def import_(self, files: Mapping[str, str], *, check_only: bool = False) -> builtins.list[AgentSpec]:
        body = {"files": dict(files), "check_only": check_only}
        return (await self._http.send("POST", "/agent-files", api.Page[AgentSpec], body)).items

    async def export(self, reference: str, format: str = "yaml") -> str:
        return (await self._http.get(f"{_agent(reference)}/export", api.Text, format=format)).text

    async def diff(self, first: str, second: str) -> str:
        return (await self._http.get(f"{_agent(first)}/diff/{part(second, reserved=())}", api.Text)).text

    async def delete(self, name: str) -> None:
        await self._http.call("DELETE", _agent(name))


def _agent(reference: str) -> str:
    return f"/agents/{part(reference, reserved=())}"


class Runs(_Remote):
    async def list(
        self,
        session_id: str | None = None,
        *,
        agent: str | None = None,
        status: RunStatus | None = None,
        schedule: str | None = None,
        search: str | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> builtins.list[RunInfo]:
        if session_id is None:
            filters = {"agent": agent, "status": status, "schedule": schedule, "search": search}
            return await self._http.items("/runs", RunInfo, limit, after, **filters)
        if any(value is not None for value in (agent, status, schedule, search, limit, after)):
            raise ConfigError("A session's runs are listed whole. Give a session, or filters, not both.")
        return await self._http.items(f"/sessions/{part(session_id)}/runs", RunInfo)

    async def get(self, id: str) -> RunDetail:
        return await self._http.get(f"/runs/{part(id)}", RunDetail)

    async def tree(self, id: str) -> builtins.list[RunInfo]:
        return await self._http.items(f"/runs/{part(id)}/tree", RunInfo)

    async def rerun(self, id: str, *, version: int | None = None, **options: Unpack[Options]) -> RemoteRun:
        body = {"version": version, "options": await self._wire.options(options)}
        return await started(self._wire, f"/runs/{part(id)}/rerun", body, options)

    async def compare(self, first: str, second: str) -> Comparison:
        return await self._http.get(f"/runs/{part(first)}/compare/{part(second)}", Comparison)


class Sessions(_Remote):
    async def list(
        self, *, limit: int | None = None, after: str | None = None, cwd: StrPath | None = None
    ) -> builtins.list[SessionInfo]:
        return await self._http.items("/sessions", SessionInfo, limit, after, cwd=cwd and await self._wire.path(cwd))

    async def get(self, id: str) -> SessionInfo:
        return await self._http.get(f"/sessions/{part(id)}", SessionInfo)

    async def rename(self, id: str, title: str) -> SessionInfo:
        return await self._http.send("PATCH", f"/sessions/{part(id)}", SessionInfo, {"title": title})

    async def export(self, id: str) -> bytes:
        return await self._http.get(f"/sessions/{part(id)}/export", bytes)

    async def import_(self, data: bytes, *, trust: bool = False, name: str = "the export") -> SessionInfo:
        return await self._http.send("POST", "/sessions/import", SessionInfo, _bytes(data), trust=trust, name=name)

    async def delete(self, id: str) -> None:
        await self._http.call("DELETE", f"/sessions/{part(id)}")

    async def prune(self, days: float) -> builtins.list[str]:
        return (await self._http.send("POST", "/sessions/prune", api.Pruned, {"days": days})).deleted

    async def fork(self, id: str, *, at: Point = None, before: Point = None) -> SessionInfo:
        return await self._http.send("POST", f"/sessions/{part(id)}/fork", SessionInfo, {"at": at, "before": before})

    async def rewind(
        self, id: str, *, at: Point = None, before: Point = None, files: branching.Files = False
    ) -> Rewound:
        body = {"at": at, "before": before, "files": files}
        return await self._http.send("POST", f"/sessions/{part(id)}/rewind", Rewound, body)

    async def blob(self, id: str, digest: str) -> bytes:
        return await self._http.get(f"/sessions/{part(id)}/blobs/{part(digest)}", bytes)

    async def read_file(self, id: str, path: str) -> bytes:
        return await self._http.get(f"/sessions/{part(id)}/file", bytes, path=path)

    async def reindex(self) -> int:
        return (await self._http.send("POST", "/sessions/reindex", api.Reindexed)).logs


def _bytes(data: bytes) -> bytes:
    if not isinstance(data, bytes):
        raise ConfigError(f"Give bytes, not a {type(data).__name__}.")
    return data


class Memory(_Remote):
    async def get(self, namespace: str, key: str) -> MemoryEntry | None:
        try:
            return await self._http.get("/memory/entry", MemoryEntry, namespace=namespace, key=key)
        except NotFoundError:
            return None

    async def set(self, namespace: str, key: str, value: Any, *, if_version: int | None = None) -> MemoryEntry:
        body = {"value": value, "if_version": if_version}
        return await self._http.send("PUT", "/memory/entry", MemoryEntry, body, namespace=namespace, key=key)

    async def delete(self, namespace: str, key: str, *, if_version: int | None = None) -> None:
        await self._http.call("DELETE", "/memory/entry", namespace=namespace, key=key, if_version=if_version)

    async def list(
        self, namespace: str, *, limit: int | None = None, after: str | None = None
    ) -> builtins.list[MemoryEntry]:
        return await self._http.items("/memory/entries", MemoryEntry, limit, after, namespace=namespace)

    async def search(self, text: str, *, namespace: str | None = None, limit: int = 20) -> builtins.list[MemoryEntry]:
        return (
            await self._http.get("/memory/search", api.Page[MemoryEntry], q=text, namespace=namespace, limit=limit)
        ).items

    async def namespaces(self) -> builtins.list[str]:
        return await self._http.items("/memory", str)


class Secrets(_Remote):
    async def set(self, name: str, value: str) -> SecretInfo:
        check_secret_name(name)
        return await self._http.send("PUT", f"/secrets/{name}", SecretInfo, {"value": value})

    async def list(self) -> builtins.list[SecretInfo]:
        return await self._http.items("/secrets", SecretInfo)

    async def delete(self, name: str) -> None:
        await self._http.call("DELETE", f"/secrets/{part(name, reserved=())}")


class Files(_Remote):
    async def add(self, name: str, data: bytes) -> FileInfo:
        return await self._http.send("POST", "/files", FileInfo, _bytes(data), name=name)

    async def get(self, id: str) -> FileInfo:
        return await self._http.get(f"/files/{part(id)}", FileInfo)

    async def read(self, id: str) -> Attachment:
        info = await self.get(id)
        return Attachment(info.name, info.media_type, await self._http.get(f"/files/{info.id}/content", bytes))

    async def list(self, *, limit: int | None = None, after: str | None = None) -> builtins.list[FileInfo]:
        return await self._http.items("/files", FileInfo, limit, after)

    async def delete(self, id: str) -> None:
        await self._http.call("DELETE", f"/files/{part(id)}")


class Schedules(_Remote):
    async def create(
        self,
        name: str,
        *,
        agent: str,
        cron: str,
        input: str,
        timezone: str = "UTC",
        missed: Literal["once", "skip"] = "once",
        overlap: Literal["skip", "allow"] = "skip",
        cwd: StrPath = ".",
        replace: bool = False,
    ) -> Schedule:
        body = {"name": name, "agent": agent, "cron": cron, "input": input, "timezone": timezone, "missed": missed}
        more = {"overlap": overlap, "cwd": await self._wire.path(cwd), "replace": replace}
        return await self._http.send("POST", "/schedules", Schedule, body | more)

    async def list(self) -> builtins.list[Schedule]:
        return await self._http.items("/schedules", Schedule)

    async def get(self, name: str) -> Schedule:
        return await self._http.get(_schedule(name), Schedule)

    async def delete(self, name: str) -> None:
        await self._http.call("DELETE", _schedule(name))

    async def pause(self, name: str) -> Schedule:
        return await self._http.send("POST", f"{_schedule(name)}/pause", Schedule)

    async def resume(self, name: str) -> Schedule:
        return await self._http.send("POST", f"{_schedule(name)}/resume", Schedule)

    async def fire(self, name: str) -> RemoteRun:
        return await started(self._wire, f"{_schedule(name)}/fire", {}, {})


def _schedule(name: str) -> str:
    return f"/schedules/{part(name, reserved=())}"


class Tools(_Remote):
    async def list(self) -> builtins.list[ToolInfo]:
        return await self._http.items("/tools", ToolInfo)
