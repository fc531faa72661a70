"""The handle on one conversation."""

import asyncio
import copy
import os
from typing import Self

from oarlock.protocol.content import Message
from oarlock.protocol.errors import ConfigError, SessionBusyError, checked
from oarlock.protocol.events import Result
from oarlock.protocol.ids import new_id
from oarlock.protocol.requests import Answer
from oarlock.protocol.spec import AgentSpec, Setup
from oarlock.runtime import inbox
from oarlock.runtime.host import Host
from oarlock.runtime.options import Options
from oarlock.runtime.prompt import Attachments, Prompt
from oarlock.runtime.replica import Replica
from oarlock.runtime.run import Run
from oarlock.runtime.services import Services
from oarlock.runtime.stream import EventStream


class Session:
    """One conversation, with at most one run at a time. `create_agent` and `Runtime.open` make one."""

    def __init__(self, services: Services, options: Options, resume: str | None) -> None:
        self._services = services
        self._options = options
        self._replica = Replica(services.store, new_id("ses") if resume is None else str(resume))
        # What a new session starts from. The working directory is the one of now, not of the first prompt.
        self._template = Setup(spec=AgentSpec(), cwd=os.getcwd()) if resume is None else None
        self._host: Host | None = None
        self._closed = False

    @property
    def id(self) -> str:
        """What `resume=` takes."""
        return self._replica.root_id

    async def prompt(self, prompt: str, *, attachments: Attachments = ()) -> Result:
        """Run a prompt to its result. Status `error` is raised as an `OarlockError`; the others are returned."""
        host = await self._start(Prompt(prompt, attachments))
        try:
            return checked(await host.result())
        except asyncio.CancelledError:
            host.cancel()
            await host.done()
            raise

    def query(self, prompt: str, *, attachments: Attachments = ()) -> EventStream:
        """Run a prompt, and stream its events."""
        return EventStream(self._services, lambda: self._start(Prompt(prompt, attachments)))

    async def answer(self, request_id: str, answer: str | bool | Answer) -> Run:
        """Answer one of this session's requests with "allow", "deny" or an `Answer`, and continue its run."""
        return await inbox.answer(self._services, request_id, answer, self._options, only=self.id)

    async def resume(self) -> Run:
        """Continue the unfinished run: one that was answered elsewhere, or whose process is gone."""
        return await inbox.resume(self._services, self.id, self._options)

    async def messages(self) -> list[Message]:
        """The conversation so far."""
        await self._load()
        return copy.deepcopy(self._replica.transcript.messages)

    async def interrupt(self) -> None:
        """Cancel the run that is going on or waiting, if there is one. The session can be prompted again."""
        await self._stop_own_run()
        await inbox.cancel(self._services, self.id)

    async def clear(self) -> None:
        """Go on in a new, empty session with the same options. The old one stays in the store."""
        await self._stop_own_run()
        await self._load()
        self._template = self._replica.transcript.setup or self._template
        self._replica = Replica(self._services.store, new_id("ses"))

    async def close(self) -> None:
        """Cancel the run that is going on. One that has parked stays in the inbox."""
        self._closed = True
        await self._stop_own_run()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc: object) -> None:
        await self.close()

    async def _start(self, prompt: Prompt) -> Host:
        while self._host and not self._host.task.done():
            if not self._host.leaving:
                raise SessionBusyError(f"Session {self.id} is busy with a run. Wait for its result, or interrupt it.")
            await self._host.done()
        if self._closed:
            raise ConfigError(f"This session is closed. Open it again with resume={self.id!r}.")
        template = None if self._replica.pos else self._template
        self._host = Host(self._services, self._replica, self._options, prompt, template)
        return self._host

    async def _stop_own_run(self) -> None:
        for host in (self._host, self._services.local_owner(self.id)):
            if host:
                host.cancel()
                await host.done()

    async def _load(self) -> None:
        await self._replica.refresh()
        if self._template is None and self._replica.pos == 0:
            raise self._services.store.missing("session", self.id)
