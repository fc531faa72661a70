"""A server's runtime."""

from collections.abc import AsyncIterator, Sequence
from typing import Self, Unpack

import msgspec

from oarlock.client import stored
from oarlock.client.session import RemoteRun, RemoteSession, answered, cancelled, events_of, finished, started
from oarlock.client.transport import Transport, part
from oarlock.client.wire import Wire, fields_of
from oarlock.protocol import api
from oarlock.protocol.answers import Said
from oarlock.protocol.errors import ConfigError, NotFoundError
from oarlock.protocol.events import Event, Result
from oarlock.protocol.ids import check_own_id
from oarlock.protocol.records import Change, CostReport, Finding, ModelInfo, RuntimeInfo, SessionInfo
from oarlock.protocol.requests import Request
from oarlock.runners.installed.discovery import Report, RunnerInfo
from oarlock.runtime.agents import Spec
from oarlock.runtime.cost import Day
from oarlock.runtime.options import Options, StrPath
from oarlock.runtime.prompt import Attachments


class RemoteRuntime:
    """What `connect` returns. Its methods are the Runtime's, but for those that take code or stop it."""

    def __init__(self, http: Transport) -> None:
        wire = self._wire = Wire(http)
        self._http = http
        self.agents, self.runs, self.sessions = stored.Agents(wire), stored.Runs(wire), stored.Sessions(wire)
        self.memory, self.secrets, self.files = stored.Memory(wire), stored.Secrets(wire), stored.Files(wire)
        self.schedules, self.tools = stored.Schedules(wire), stored.Tools(wire)

    async def run(
        self, agent: str | Spec, input: str, *, attachments: Attachments = (), **options: Unpack[Options]
    ) -> Result:
        return await finished(self.send(agent, input, attachments=attachments, **options))

    async def send(
        self,
        agent: str | Spec,
        input: str,
        *,
        attachments: Attachments = (),
        idempotency_key: str | None = None,
        **options: Unpack[Options],
    ) -> RemoteRun:
        body = {"agent": fields_of(agent), "options": await self._wire.options(options, new=True)}
        body |= await self._wire.input(input, attachments, options.get("cwd")) | {"idempotency_key": idempotency_key}
        return await started(self._wire, "/runs", body, options)

    async def open(
        self, *, agent: str | Spec | None = None, resume: str | None = None, id: str = "", **options: Unpack[Options]
    ) -> RemoteSession:
        check_own_id(id, resume)
        body = {"id": id, "agent": fields_of(agent), "options": await self._wire.options(options, new=True)}
        if resume is None:
            return RemoteSession(self._wire, await self._http.send("POST", "/sessions", SessionInfo, body), options)
        if agent is not None:
            raise ConfigError("A session keeps the agent that it began with. Give `agent` or `resume`, not both.")
        if (info := await self.sessions.get(resume)).id != info.root_id:
            raise ConfigError(f"Session {info.id} is a subagent's, and part of session {info.root_id}. Give that one.")
        return RemoteSession(self._wire, info, options)

    def events(self, id: str, *, after: int = 0, follow: bool = False) -> AsyncIterator[Event]:
        return events_of(self._wire, id, after, follow)

    async def changes(self, *, after: int | None = None) -> AsyncIterator[Change]:
        async for data in self._http.stream("/changes", after):
            yield msgspec.json.decode(data, type=Change)

    async def pending(
        self, session_id: str | None = None, *, limit: int | None = None, after: str | None = None
    ) -> list[Request]:
        return await self._http.items("/runs/pending", Request, limit, after, session_id=session_id)

    async def request(self, id: str) -> Request:
        return await self._http.get(f"/requests/{part(id)}", Request)

    async def answer(self, request_id: str, answer: Said, **options: Unpack[Options]) -> RemoteRun:
        return await answered(self._wire, request_id, answer, options)

    async def resume(self, id: str, **options: Unpack[Options]) -> RemoteRun:
        return await started(
            self._wire, f"/runs/{part(id)}/resume", {"options": await self._wire.options(options)}, options
        )

    async def attach(self, id: str, *, after: int | None = None, **options: Unpack[Options]) -> RemoteRun:
        body = {"after": after, "options": await self._wire.options(options)}
        return await started(self._wire, f"/runs/{part(id)}/attach", body, options)

    async def cancel(self, id: str) -> Result | None:
        return await cancelled(self._wire, id)

    async def latest_session(self, cwd: StrPath = ".") -> str | None:
        try:
            return (await self._http.get("/sessions/latest", SessionInfo, cwd=await self._wire.path(cwd))).id
        except NotFoundError:
            return None

    async def discover(self, *names: str, probe: bool = False) -> Report:
        if probe:
            found = await self._http.send("POST", "/runners/probe", api.Page[RunnerInfo], names=",".join(names))
            return Report(tuple(found.items))
        return Report(tuple(await self._http.items("/runners", RunnerInfo, names=",".join(names))))

    async def cost(
        self, *, by: str | Sequence[str] = "agent", since: Day = None, until: Day = None, agent: str | None = None
    ) -> CostReport:
        days = {
            name: day if isinstance(day, str | None) else day.isoformat()[:10]
            for name, day in (("since", since), ("until", until))
        }
        groups = by if isinstance(by, str) else ",".join(by) or ","
        return await self._http.get("/cost", CostReport, by=groups, agent=agent, **days)

    async def models(self) -> list[ModelInfo]:
        return await self._http.items("/models", ModelInfo)

    async def brief(self) -> str:
        return (await self._http.get("/brief", api.Text)).text

    async def doctor(self) -> list[Finding]:
        return await self._http.items("/doctor", Finding)

    async def info(self) -> RuntimeInfo:
        return await self._http.get("/info", RuntimeInfo)

    async def trust(self, folder: StrPath = ".", trusted: bool = True) -> str:
        body = {"folder": await self._wire.path(folder), "trusted": trusted}
        return (await self._http.send("POST", "/trust", api.Text, body)).text

    async def close(self) -> None:
        """The server's runs go on."""
        await self._wire.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc: object) -> None:
        await self.close()
