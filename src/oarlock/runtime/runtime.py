"""The Runtime: one store, and every operation on it."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Self, Unpack

from oarlock.protocol.answers import Said
from oarlock.protocol.errors import ConfigError
from oarlock.protocol.events import Event, Result
from oarlock.protocol.ids import check_own_id, new_id
from oarlock.protocol.records import Change, CostReport, Finding, ModelInfo, RuntimeInfo
from oarlock.protocol.requests import Request
from oarlock.protocol.spec import Setup
from oarlock.runners.installed.discovery import Report
from oarlock.runtime import following, inbox, timers
from oarlock.runtime.agents import Agents, Spec, resolved
from oarlock.runtime.cost import Day, report
from oarlock.runtime.files import Files
from oarlock.runtime.idempotency import Repeatable, once
from oarlock.runtime.memory import Memory
from oarlock.runtime.merging import provide
from oarlock.runtime.options import Options, StrPath, checked_options, real_path
from oarlock.runtime.prompt import Attachments, Prompt
from oarlock.runtime.run import Run
from oarlock.runtime.runs import Runs
from oarlock.runtime.schedules import Schedules
from oarlock.runtime.secrets import Secrets
from oarlock.runtime.services import Services, Tracing
from oarlock.runtime.session import Session
from oarlock.runtime.sessions import Sessions, checked_days
from oarlock.runtime.worker import Worker
from oarlock.store import changes, lookups
from oarlock.tools.threads import in_thread


class Runtime:
    """Owns a store and hosts runs on it. Wherever it takes an id, the first eight characters or more will do.

    `store` is `sqlite:///path`, `postgresql://...` or `memory`; by default OARLOCK_STORE, or a file in OARLOCK_HOME.
    `host_id` names this machine to the sessions that work on its files; by default OARLOCK_HOST, or the host name.

    With `timers` it fires schedules and enforces deadlines, for as long as it is open; it deletes what has been idle
    for `retention_days`, and tells a `webhook` of requests and results. Unless `worker` is False it is then a worker
    too, which takes up the runs that have no process. With `detach`, each call that returns a `Run` leaves that to a
    worker. Past `max_active_runs`, runs are logged as queued and wait their turn.

    `tracing` makes OpenTelemetry spans, with prompts and results if it is "content"; by default OARLOCK_TRACING.
    """

    def __init__(
        self,
        store: str | None = None,
        *,
        host_id: str | None = None,
        timers: bool = False,
        worker: bool | None = None,
        detach: bool = False,
        retention_days: float | None = None,
        webhook: str | None = None,
        max_active_runs: int | None = None,
        tracing: Tracing = None,
    ) -> None:
        timers = timers or bool(worker)
        if retention_days is not None and checked_days(retention_days) and not timers:
            raise ConfigError("retention_days needs timers=True. Without them, call sessions.prune(days).")
        if webhook is not None and not (timers and str(webhook).startswith(("http://", "https://", "${secret:"))):
            raise ConfigError("A webhook is an http:// or https:// URL, or ${secret:NAME}, and needs timers=True.")
        if max_active_runs is not None and (type(max_active_runs) is not int or max_active_runs < 1):
            raise ConfigError(f"max_active_runs must be a number, 1 or more, not {max_active_runs!r:.50}.")
        self._services = Services(store, host_id, max_active_runs, tracing)
        self._services.detach, self._services.worker = bool(detach), timers and worker is not False
        self._store = self._services.store
        self.tools, self.runners = self._services.tools, self._services.runners
        self.sessions, self.runs = Sessions(self._services), Runs(self._services)
        self.agents, self.schedules = Agents(self._services), Schedules(self._services)
        self.memory, self.secrets = Memory(self._services), Secrets(self._services.vault)
        self.files = Files(self._services)
        self._timers, self._retention_days, self._webhook = timers, retention_days, webhook
        self._background: list[asyncio.Task[None]] = []

    @property
    def stopping(self) -> bool:
        """Whether `stop` has been called."""
        return self._services.closed

    @property
    def stopped(self) -> bool:
        """Whether `stop` has finished."""
        return self._services.stopped

    def provide(self, **options: Unpack[Options]) -> None:
        """Let this runtime continue the sessions that were opened with these options, whose code is not in the log."""
        provide(self._services, checked_options(options))

    async def start(self) -> None:
        """Start the timers, if it has them. `async with` does this."""
        if self._timers and not self._background and self._store.db.dialect == "postgres":
            await self._store.db.run(changes.last)  # Or a database that is down would only be logged.
        if not self._timers or self._background or self._services.closed:
            return
        self._background.append(asyncio.create_task(self._keep_time()))
        if self._webhook:
            from oarlock.runtime.webhooks import Webhook

            await (webhook := Webhook(self._services, self._webhook)).enrol()
            self._background.append(asyncio.create_task(webhook.deliver()))

    async def catch_up(self) -> bool:
        """One round of the timers' work, for cron or a serverless function. False if something cannot run here.

        It returns when the runs that it started or took up have ended, or wait for a person.
        """
        self._services.check_open()
        return await timers.catch_up(self._services, self._retention_days)

    async def _keep_time(self) -> None:
        worker = Worker(self._services) if self._services.worker else None
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(timers.keep_time(self._services, worker, self._retention_days))
            if worker and self._store.db.dialect == "postgres":
                tasks.create_task(worker.consume())

    async def run(
        self, agent: str | Spec, input: str, *, attachments: Attachments = (), **options: Unpack[Options]
    ) -> Result:
        """Run a saved agent, or a spec that is not saved, in a new session. The options override its own."""
        await self.start()
        session = Session(self._services, checked_options(options), None, one_run=True, start_from=agent)
        return await session.prompt(input, attachments=attachments)

    async def send(
        self,
        agent: str | Spec,
        input: str,
        *,
        attachments: Attachments = (),
        idempotency_key: str | None = None,
        **options: Unpack[Options],
    ) -> Run:
        """`run`, but it returns at once. A second call with the same `idempotency_key` returns the run of the first."""
        await self.start()
        services, given, said = self._services, checked_options(options), Prompt(input, attachments)

        async def begin(session_id: str, run_id: str) -> Run:
            session = Session(services, given, None, one_run=True, start_from=agent, new_session_id=session_id)
            return await session._send(said, run_id, queue=False)

        return await once(services, idempotency_key, Repeatable(agent, said, given), new_id("ses"), begin)

    async def open(
        self, *, agent: str | Spec | None = None, resume: str | None = None, id: str = "", **options: Unpack[Options]
    ) -> Session:
        """A new session, or a stored one. One with an `id`, or that names another runner, is stored at once."""
        check_own_id(id, resume)
        await self.start()
        if resume is not None:
            resume = await lookups.root(self._store, resume)
        spec = None if agent is None else await resolved(self._services, agent)
        start = spec and Setup(spec=spec, cwd=os.getcwd())
        session = Session(self._services, checked_options(options), resume, start_from=start, new_session_id=id)
        if id or (resume is None and isinstance(runner := options.get("runner"), str) and runner != "native"):
            await session.save()
        return session

    async def discover(self, *names: str, probe: bool = False) -> Report:
        """These runners, or all that are known. It starts nothing, unless `probe` asks for versions and logins."""
        return await self.runners.discover(names, probe)

    async def cost(
        self, *, by: str | Sequence[str] = "agent", since: Day = None, until: Day = None, agent: str | None = None
    ) -> CostReport:
        """By any of `day`, `agent` and `model`, over whole days in UTC. An `agent`'s covers those that it called."""
        return await report(self._store, by, since, until, agent)

    async def models(self) -> list[ModelInfo]:
        """The models of the tiers and of config.toml, with their prices and whether their keys are set."""
        from oarlock.runtime.overview import models

        return await models(self._services)

    async def brief(self) -> str:
        """What this install can do, as one Markdown document that is enough to write a valid agent."""
        from oarlock.runtime.brief import brief

        return await brief(self._services)

    async def doctor(self) -> list[Finding]:
        """The state of the keys, the store, the saved agents and the optional programs. It calls no model."""
        from oarlock.runtime.overview import findings

        return await findings(self._services)

    async def latest_session(self, cwd: StrPath = ".") -> str | None:
        """The id of the session that last worked in a folder."""
        return await lookups.latest_session(self._store, real_path(cwd))

    def events(self, id: str, *, after: int = 0, follow: bool = False) -> AsyncIterator[Event]:
        """A session's or a run's events after that number. With `follow` it goes on with new ones, to a run's end."""
        return following.events(self._store, id, after, follow)

    def changes(self, *, after: int | None = None) -> AsyncIterator[Change]:
        """Each change to a run's status or to the inbox, by any process: from now on, or after that `seq`."""
        return following.changes(self._store, after)

    async def info(self) -> RuntimeInfo:
        from importlib.metadata import version

        services = self._services
        queued = sum(host.queued for host in services.hosts)
        counts = len(services.hosts) - queued, queued, services.max_active_runs
        last = await self._store.db.run(changes.last)
        return RuntimeInfo(version("oarlock"), services.host_id, *counts, last, os.getcwd())

    async def request(self, id: str) -> Request:
        """A request, whether it is still open or not."""
        return (await lookups.request(self._store, (await lookups.find(self._store, id, "request")).id))[0]

    async def pending(
        self, session_id: str | None = None, *, limit: int | None = None, after: str | None = None
    ) -> list[Request]:
        """The inbox: the open requests, or one session's, oldest first. `after` is the last id of the page before."""
        root_id = None if session_id is None else (await lookups.find(self._store, session_id, "session")).root_id
        return await lookups.open_requests(self._store, root_id, limit, await self.request(after) if after else None)

    async def answer(self, request_id: str, answer: Said, **options: Unpack[Options]) -> Run:
        """Commit an answer, and continue the run. `options` bring the code that it needs."""
        return await inbox.answer(self._services, request_id, answer, checked_options(options))

    async def resume(self, id: str, **options: Unpack[Options]) -> Run:
        """Continue a session's unfinished run: one that was answered elsewhere, or whose process is gone."""
        found = await lookups.find(self._store, id, "session", "run")
        return await inbox.resume(self._services, found.root_id, checked_options(options))

    async def attach(self, id: str, *, after: int | None = None, **options: Unpack[Options]) -> Run:
        """A handle on a run wherever it is, by its id or its session's. It waits for the run's next result."""
        return await inbox.attach(self._services, id, after, checked_options(options))

    async def cancel(self, id: str) -> Result | None:
        """End the run that a run, session or request id names, with all of its tree. None if it had already ended."""
        found = await lookups.find(self._store, id, "session", "run", "request")
        run_id = found.id if found.kind == "run" else None
        while run_id and (run := await lookups.run(self._store, run_id)).parent_id and run.ended_at is None:
            run_id = run.parent_id
        if found.kind == "request":
            run_id = (await lookups.request(self._store, found.id))[1]
        return await inbox.cancel(self._services, found.root_id, run_id)

    async def trust(self, folder: StrPath = ".", trusted: bool = True) -> str:
        """Let a project's files, as they are now, allow tools and start MCP servers; or stop that. Returns its root."""
        from oarlock.project import files, trust

        cwd = Path(str(checked_options({"cwd": folder})["cwd"]))
        root = files.project_root(cwd)
        trust.set_trust(self._services.home, root, files.load_settings(cwd, None).digests if trusted else None)
        return str(root)

    async def copy_to(self, store: str, *, progress: Callable[[str, int, int], object] | None = None) -> dict[str, int]:
        """Copy everything to an empty store, and check the copy. Returns how many rows each table has.

        `progress` is called on another thread, with a table, its rows so far, and all its rows.
        """
        from oarlock.store import copying, location
        from oarlock.store.log import Store

        if self._store.path and not self._store.path.exists():
            raise ConfigError(f"There is no store {self._store.path} to copy.")
        if not store or (place := location.place_of(store)) is None:
            raise ConfigError("Name the store to copy to: sqlite:///PATH or postgresql://...")
        target = Store(place)
        try:
            return await copying.copy(self._store, target, progress or (lambda *_: None))
        finally:
            await in_thread(target.db.close)

    async def stop(self, drain: float = 10.0) -> None:
        """Start nothing more, give active runs `drain` seconds to finish, and leave the rest resumable."""
        self._services.closed = True
        # The timers end now. The webhook goes on, to tell of the runs that finish meanwhile.
        for task in (*self._background[:1], *(host.task for host in self._services.hosts if host.queued)):
            task.cancel()
        hosts = [host for host in self._services.hosts if host.task.get_loop() is asyncio.get_running_loop()]
        tasks = [*self._background, *(host.task for host in hosts)]
        for host in hosts:
            host.read_to(None)
        try:
            if hosts:
                async with asyncio.timeout(drain):
                    await asyncio.gather(*(host.result() for host in hosts if not host.holding), return_exceptions=True)
        except TimeoutError:
            pass
        finally:
            self._store.db.hurry()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._services.resources.close()
            await self._services.pool.close()
            self._services.stopped = True

    async def close(self, drain: float = 10.0) -> None:
        """`stop`, and let go of the store."""
        try:
            await self.stop(drain)
        finally:
            await in_thread(self._store.db.close)

    async def __aenter__(self) -> Self:
        if self.stopped:  # As when each of an app's tests runs its lifespan.
            self._services.reopen()
            self._background.clear()
        await self.start()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *exc: object) -> None:
        await (self.close(0) if kind in (asyncio.CancelledError, KeyboardInterrupt) else self.close())
