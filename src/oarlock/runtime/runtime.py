"""The Runtime: one store, and every operation on it."""

import asyncio
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Self, Unpack

from oarlock.protocol.answers import Said
from oarlock.protocol.events import Event, Result
from oarlock.protocol.requests import Request
from oarlock.runners.installed.discovery import Report
from oarlock.runtime import following, inbox, timers
from oarlock.runtime.merging import provide
from oarlock.runtime.options import Options, StrPath, checked_options
from oarlock.runtime.run import Run
from oarlock.runtime.services import Services
from oarlock.runtime.session import Session
from oarlock.runtime.sessions import Runs, Sessions
from oarlock.store import lookups
from oarlock.tools.threads import in_thread


class Runtime:
    """Owns a store and hosts runs on it. Wherever it takes an id, the first eight characters or more will do.

    `store` is `sqlite:///path` or `memory`; by default OARLOCK_STORE, or a file in OARLOCK_HOME. `host_id` names
    this machine to the sessions that work on its files; by default OARLOCK_HOST, or the host name. With `timers`
    it enforces deadlines, and continues the runs that have no process, for as long as it is open.
    """

    def __init__(self, store: str | None = None, *, host_id: str | None = None, timers: bool = False) -> None:
        self._services = Services(store, host_id)
        self._store = self._services.store
        self.tools, self.runners = self._services.tools, self._services.runners
        self.sessions, self.runs = Sessions(self._services), Runs(self._services)
        self._timers = timers
        self._clock: asyncio.Task[None] | None = None

    def provide(self, **options: Unpack[Options]) -> None:
        """Let this runtime continue the sessions that were opened with these options, whose code is not in the log."""
        provide(self._services, checked_options(options))

    async def start(self) -> None:
        """Start the timers, if it has them. `async with` does this."""
        if self._timers and self._clock is None and not self._services.closed:
            self._clock = asyncio.create_task(timers.keep_time(self._services))

    async def open(self, *, resume: str | None = None, **options: Unpack[Options]) -> Session:
        """A new session, or a stored one. One that names another runner is checked and stored at once."""
        await self.start()
        if resume is not None:
            resume = await lookups.root(self._store, resume)
        session = Session(self._services, checked_options(options), resume)
        if resume is None and isinstance(runner := options.get("runner"), str) and runner != "native":
            await session.save()
        return session

    async def discover(self, *names: str, probe: bool = False) -> Report:
        """These runners, or all that are known. It starts nothing, unless `probe` asks for versions and logins."""
        return await self.runners.discover(names, probe)

    async def latest_session(self, cwd: StrPath = ".") -> str | None:
        """The id of the session that last worked in a folder."""
        return await lookups.latest_session(self._store, os.path.realpath(cwd))

    def events(self, id: str, *, after: int = 0, follow: bool = False) -> AsyncIterator[Event]:
        """A session's or a run's events after that number. With `follow` it goes on with new ones, to a run's end."""
        return following.events(self._store, id, after, follow)

    async def pending(self, *, limit: int | None = None, after: str | None = None) -> list[Request]:
        """The inbox: the open requests, oldest first. `after` is the last id of the page before."""
        last = after and await lookups.request(self._store, (await lookups.find(self._store, after, "request")).id)
        return await lookups.open_requests(self._store, limit, last[0] if last else None)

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

    def trust(self, folder: StrPath = ".", trusted: bool = True) -> str:
        """Let a project's files, as they are now, allow tools and start MCP servers; or stop that. Returns its root."""
        from oarlock.project import files, trust

        cwd = Path(str(checked_options({"cwd": folder})["cwd"]))
        root = files.project_root(cwd)
        trust.set_trust(self._services.home, root, files.load_settings(cwd, None).digests if trusted else None)
        return str(root)

    async def close(self, drain: float = 10.0) -> None:
        """Give active runs `drain` seconds to finish, and leave the rest resumable."""
        self._services.closed = True
        if self._clock:
            self._clock.cancel()
            await asyncio.wait([self._clock])
        hosts = [host for host in self._services.hosts if host.task.get_loop() is asyncio.get_running_loop()]
        tasks = [host.task for host in hosts]
        for host in hosts:
            host.read_to(None)
        try:
            if hosts:
                async with asyncio.timeout(drain):
                    await asyncio.gather(*(host.result() for host in hosts if not host.holding), return_exceptions=True)
        except TimeoutError:
            pass
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._services.resources.close()
            await self._services.pool.close()
            await in_thread(self._store.db.close)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *exc: object) -> None:
        await (self.close(0) if kind in (asyncio.CancelledError, KeyboardInterrupt) else self.close())
