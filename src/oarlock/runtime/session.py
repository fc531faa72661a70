"""The handle on one conversation."""

import asyncio
import copy
import os
import weakref
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Self, Unpack, cast

from msgspec.structs import replace

from oarlock.models.endpoint import canonical_name
from oarlock.protocol.answers import Said
from oarlock.protocol.content import Message
from oarlock.protocol.errors import ConfigError, NotFoundError, SessionBusyError, checked
from oarlock.protocol.events import Configured, Event, Result, Rewound
from oarlock.protocol.ids import new_id
from oarlock.protocol.spec import AgentSpec, Setup
from oarlock.runtime import inbox, steering
from oarlock.runtime.agents import Spec, resolved
from oarlock.runtime.branching import Files, Point
from oarlock.runtime.detaching import detaches, leave
from oarlock.runtime.host import Host
from oarlock.runtime.idempotency import Repeatable, once
from oarlock.runtime.journal import Journal
from oarlock.runtime.merging import CREDENTIALS, code_for
from oarlock.runtime.nesting import bind
from oarlock.runtime.opening import Start, end_session
from oarlock.runtime.options import Options, checked_options
from oarlock.runtime.prompt import Attachments, Prompt
from oarlock.runtime.replica import Cursor, Replica
from oarlock.runtime.run import Run, adopt_orphan, typed
from oarlock.runtime.services import Services
from oarlock.runtime.sessions import Sessions
from oarlock.runtime.stream import EventStream


class Session:
    """One conversation, with at most one run at a time. `create_agent` and `Runtime.open` make one."""

    def __init__(
        self,
        services: Services,
        options: Options,
        resume: str | None,
        *,
        one_run: bool = False,
        start_from: str | Spec | Setup | None = None,
        new_session_id: str = "",
    ) -> None:
        if resume is not None and start_from is not None:
            raise ConfigError("A session keeps the agent that it began with. Give `agent` or `resume`, not both.")
        self._services, self._options, self._one_run, self._start_from = services, options, one_run, start_from
        # What a new session starts from. The working directory is the one of now, not of the first prompt.
        self._template = Setup(spec=AgentSpec(), cwd=os.getcwd()) if resume is None else None
        self._closed = False
        self._first_options = options
        self._attach(new_session_id or new_id("ses") if resume is None else str(resume))

    def _attach(self, id: str) -> None:
        self._replica = Replica(self._services.store, id)
        self._host: Host | None = None
        self._opened = False
        #: By run: the options that it was begun or queued with here.
        self._by_run: dict[str, Options] = {}
        #: How far `events` has come; None until that is known.
        self._followed = 0 if self._template else None
        self._services.resources.hold(id)
        self._release = weakref.finalize(self, self._services.resources.release, id)
        if self._one_run:
            self._release()

    @property
    def id(self) -> str:
        """What `resume=` takes."""
        return self._replica.root_id

    async def prompt(self, prompt: str, *, attachments: Attachments = ()) -> Result:
        """Run a prompt to its result. Status `error` is raised as an `OarlockError`; the others are returned."""
        return await self._finish(Prompt(prompt, attachments))

    def query(self, prompt: str, *, attachments: Attachments = ()) -> EventStream:
        """Run a prompt, and stream its events."""
        return EventStream(self, lambda: self._start(Prompt(prompt, attachments)))

    async def send(
        self, prompt: str, *, attachments: Attachments = (), queue: bool = True, idempotency_key: str | None = None
    ) -> Run:
        """Start a run and return at once. While another is going on or waiting, queue it, or raise SessionBusyError.

        A second call with the same `idempotency_key` starts nothing, and returns the run of the first.
        """
        said = Prompt(prompt, attachments)
        request = Repeatable(self.id, said, self._options)
        return await once(self._services, idempotency_key, request, self.id, lambda _, id: self._send(said, id, queue))

    async def _send(self, said: Prompt, run_id: str, queue: bool) -> Run:
        services, options = self._services, self._options
        while True:
            try:
                if detaches(services, options):
                    run = await leave(services, self._replica, options, await self._next(said, run_id))
                    self._opened = True
                else:
                    host = await self._start(said, run_id)
                    run = Run(services, self.id, run_id, await host.begun(), options, host)
                after = run.after
                break
            except SessionBusyError:
                if not queue:
                    raise
                services.kept_code.setdefault(self.id, {})[run_id] = options
                queued_at = None
                try:
                    queued_at = await steering.say(services, self._replica, said, options, run_id)
                finally:
                    if not queued_at:
                        services.kept_code.get(self.id, {}).pop(run_id, None)
                        services.forget_code(self._replica.transcript)
                if queued_at:
                    after, run = queued_at - 1, Run(services, self.id, run_id, queued_at, options)
                    self._by_run[run_id] = options
                    break
                await asyncio.sleep(0.01)
        self._followed = after if self._followed is None else self._followed
        return run

    async def events(self) -> AsyncIterator[Event]:
        """The session's events from where this was last left, or from the first `send`. It keeps listening.

        Meanwhile it continues a run of this handle's that was answered by a process without its code.
        """

        async def adopt() -> None:
            with suppress(ConfigError):
                if (self._has_run or self._by_run) and not self._closed:
                    await adopt_orphan(self._services, self.id, await self._for_this_run())

        if self._followed is None:
            await self._load()
            self._followed = self._replica.seq
        while self._template and not self._replica.seq:
            await asyncio.sleep(0.02)
        cursor = Cursor(self._services.store, self.id, self._followed, adopt)
        while True:
            event = await cursor.next()
            self._followed = event.seq
            yield typed(event, self._by_run.get(event.run_id, self._options)) if event.type == "result" else event

    async def steer(self, text: str, *, attachments: Attachments = ()) -> None:
        """Say something to the run that is going on. The model sees it before its next step."""
        if self._host and not self._host.task.done():
            await self._host.begun()
        said, options = Prompt(text, attachments), await self._for_this_run()
        if not await steering.say(self._services, self._replica, said, options, None):
            raise NotFoundError(f"Session {self.id} has no run to steer. Give it a prompt.")

    async def answer(self, request_id: str, answer: Said) -> Run:
        """Answer one of this session's requests, and continue its run."""
        options, here = await self._to_go_on()
        return await inbox.answer(self._services, request_id, answer, options, only=self.id, here=here)

    async def resume(self) -> Run:
        """Continue the unfinished run: one that was answered elsewhere, or whose process is gone."""
        options, here = await self._to_go_on()
        return await inbox.resume(self._services, self.id, options, here=here)

    async def compact(self, instructions: str = "") -> Result:
        """Replace the history that the model is sent by a summary."""
        return await self._finish(Prompt("", compact=str(instructions)))

    def configure(self, /, **options: Unpack[Options]) -> None:
        """Change options from the next run on. Here, None puts an option back to its default."""
        changes: dict[str, Any] = {**dict.fromkeys(options), **checked_options(options)}
        moved = "model" in changes and self._provider(changes["model"]) != self._provider(self._options.get("model"))
        kept = {key: value for key, value in self._options.items() if not (moved and key in CREDENTIALS)}
        self._options = cast(Options, kept | changes)

    async def save(self) -> None:
        """Store a new session now and not with its first prompt, so that another process can resume it."""
        await self._find_agent()
        if self._template and not self._replica.seq and self._host is None:
            setup = (await bind(self._services, self._template, self._options, mid_run=False)).agent.setup
            with Journal(self._replica) as journal:
                await journal.claim(new=True)
                await journal.conclude(lambda: [Configured(setup, session_id=self.id)])

    async def messages(self) -> list[Message]:
        """The conversation so far."""
        await self._load()
        return copy.deepcopy(self._replica.transcript.messages)

    async def fork(self, *, at: Point = None, before: Point = None) -> "Session":
        """A new session with the conversation through `at` or up to `before`, and the options of that point."""
        replica = Replica(self._services.store, (await Sessions(self._services).fork(self.id, at=at, before=before)).id)
        await replica.refresh()
        options = self._options if at is before is None else code_for(replica.transcript.setup, self._options)
        return Session(self._services, options, replica.root_id)

    async def rewind(self, *, at: Point = None, before: Point = None, files: Files = False) -> Rewound:
        """Take the conversation back, by default by one run. With `files`, undo the edits since then as well."""
        return await Sessions(self._services).rewind(self.id, at=at, before=before, files=files)

    async def interrupt(self) -> None:
        """Cancel the run that is going on or waiting, and those queued. The session can be prompted again."""
        await self._stop_own_run()
        await inbox.cancel(self._services, self.id)

    async def clear(self) -> None:
        """Go on in a new, empty session with the same options. The old one stays in the store."""
        await self._detach("clear")
        await self._load()
        self._template = self._replica.transcript.setup or self._template
        self._attach(new_id("ses"))

    async def close(self) -> None:
        """Cancel the run that is going on, and stop MCP servers and background commands. A parked run stays."""
        self._closed = True
        await self._detach("close")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc: object) -> None:
        await self.close()

    def _provider(self, model: Any) -> str | None:
        if model is None and (setup := self._replica.transcript.setup):
            return (setup.spec.model or "").partition(":")[0]
        with suppress(ConfigError):  # The next run says so, unless the name is for another runner.
            config = self._services.config
            return canonical_name(model, self._services.model_environ(), config)[0] if isinstance(model, str) else None
        return None

    async def _for_this_run(self) -> Options:
        """The options of the unfinished run, which `configure` has not changed."""
        await self._replica.refresh()
        log = self._replica.transcript
        if self._host and self._host.run_id == log.run.id:
            return self._host.options
        # What the handle was opened with overrides the log once, and not the options of every later run.
        overrides = {} if self._has_run or self._by_run else self._first_options
        return self._by_run.get(log.run.id) or code_for(log.setup, self._options) | overrides

    async def _to_go_on(self) -> tuple[Options, bool]:
        """The options to continue with, and whether this handle hosted the run. A detached one has them logged."""
        options = await self._for_this_run()
        here = bool(self._host and self._host.run_id == self._replica.transcript.run.id)
        return {} if self._services.leaves and self._has_run and not here else options, here

    @property
    def _has_run(self) -> bool:
        return self._opened or bool(self._host and self._host.start is not None)

    async def _finish(self, prompt: Prompt) -> Result:
        host = await self._start(prompt)
        try:
            return checked(await host.result())
        except asyncio.CancelledError:
            host.cancel()
            await host.done()
            raise

    async def _find_agent(self) -> None:
        if isinstance(self._start_from, Setup):
            self._template = self._start_from
        elif self._start_from is not None and self._template:
            self._template = replace(self._template, spec=await resolved(self._services, self._start_from))
        self._start_from = None

    async def _start(self, prompt: Prompt, run_id: str = "") -> Host:
        start = await self._next(prompt, run_id)
        self._host = Host(self._services, self._replica, self._options, start)
        return self._host

    async def _next(self, prompt: Prompt, run_id: str) -> Start:
        await self._find_agent()
        while self._host and not self._host.task.done():
            if not self._host.leaving:
                raise SessionBusyError(f"Session {self.id} is busy with a run. Wait for its result, or interrupt it.")
            await self._host.done()
        if self._closed:
            raise ConfigError(f"This session is closed. Open it again with resume={self.id!r}.")
        self._opened = self._has_run
        template = None if self._replica.seq else self._template
        return Start(prompt, template, not self._opened, self._one_run, run_id=run_id)

    async def _stop_own_run(self) -> None:
        # Stopping one may let the next in the queue begin.
        while hosts := self._services.local_hosts(self.id):
            for host in hosts:
                host.cancel()
                await host.done()

    async def _detach(self, trigger: str) -> None:
        await self._stop_own_run()
        if self._release.alive and self._has_run:
            await self._replica.refresh()
            await end_session(self._options, self._replica.transcript, trigger)
        if closing := self._release():
            await closing.closed()

    async def _load(self) -> None:
        await self._replica.refresh()
        if self._template is None and self._replica.seq == 0:
            raise self._services.store.missing("session", self.id)
