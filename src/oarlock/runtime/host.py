"""Hosting a run: from claiming its session until it ends, parks, or is left for another process."""

import asyncio
import logging

from oarlock.protocol.codec import decode_event, encode
from oarlock.protocol.content import Block, TextBlock
from oarlock.protocol.errors import ConfigError, NotFoundError, OarlockError, SessionBusyError
from oarlock.protocol.events import (
    Configured,
    Event,
    Failure,
    Result,
    RunResumed,
    RunStarted,
    Status,
    StepRetried,
    UserMessage,
)
from oarlock.protocol.ids import new_id
from oarlock.protocol.spec import Setup
from oarlock.runners.callbacks import describe
from oarlock.runners.contract import Agent, Runner, TurnResult
from oarlock.runners.native.loop import native
from oarlock.runtime.binding import bind
from oarlock.runtime.context import Context
from oarlock.runtime.endings import addressed, ending
from oarlock.runtime.journal import Journal
from oarlock.runtime.options import Options
from oarlock.runtime.prompt import Prompt
from oarlock.runtime.replica import Replica, Signal
from oarlock.runtime.services import Services

RUNNERS: dict[str, Runner] = {"native": native}
#: How long a cancelled runner gets before its run is ended without it.
GRACE = 5.0

logger = logging.getLogger("oarlock")


class Host:
    """Starts a run with `prompt`, or continues the session's unfinished one, on a task of its own.

    With a `template`, the session is not in the store yet and starts from that setup.
    Cancelling that task stops the runner and leaves the run resumable; `cancel` ends the run too.
    """

    def __init__(
        self,
        services: Services,
        replica: Replica,
        options: Options,
        prompt: Prompt | None = None,
        template: Setup | None = None,
    ) -> None:
        if services.closed:
            raise ConfigError("This runtime is closed.")
        self.journal = Journal(replica, self._on_change)
        #: The position after which this host's events come, once there are any.
        self.start: int | None = None
        self.run_id = ""
        #: While a reader is attached, how far it has read and asked for more. The run does not park ahead of it.
        self.reader_at: int | None = None
        self.reader_moved = Signal()
        self._services, self._replica, self._options = services, replica, options
        self._prompt, self._template = prompt, template
        self._log = replica.transcript
        self._context: Context | None = None
        self._runner: asyncio.Task[TurnResult] | None = None
        self._cancelled = False
        self._stop_by: float | None = None
        self.task = asyncio.create_task(self._main())
        self.task.add_done_callback(self._finished)
        services.hosts.add(self)

    @property
    def leaving(self) -> bool:
        return self._cancelled or self.task.done() or (self.start is not None and self.journal.lease.given_up)

    def cancel(self) -> None:
        """Any thread may call this. A run that has not begun still does, so that it ends on a result."""
        if not self.leaving:
            self._cancelled = True
            if self.start is not None:
                self.task.get_loop().call_soon_threadsafe(self.task.cancel)

    def read_to(self, pos: int | None) -> None:
        self.reader_at = pos
        self.reader_moved.fire()

    async def begun(self) -> int:
        """Wait for the run's first events, and return `start`. Raises what kept it from starting."""
        while self.start is None:
            if self.task.done():
                await self.result()
            await self.journal.changed.wait()
        return self.start

    async def done(self) -> None:
        if not self.task.done():
            await asyncio.wait([self.task])

    async def result(self) -> Result:
        await self.done()
        result = None if self.task.cancelled() else self.task.result()
        if result is None:
            raise OarlockError(f"Session {self._replica.root_id} was shut down before its run ended. Resume it.")
        return result

    async def _main(self) -> Result | None:
        with self.journal:
            stopping = False
            while True:
                try:
                    await (self._stop() if stopping else self._run())
                    break
                except asyncio.CancelledError:
                    # Stopping is bounded, and a loop that shuts down may cancel again in the middle of it.
                    stopping = True
        if self._log.run.id != self.run_id or self._log.run.result is None:
            return None
        if self._log.run.unfinished:
            self._services.parked[self._replica.root_id] = self._options
        # A copy, so that the caller cannot change the transcript through it.
        result = decode_event(encode(self._log.run.result))
        assert result.type == "result"
        return result

    def _finished(self, task: asyncio.Task[Result | None]) -> None:
        self._services.hosts.discard(self)
        if self._services.owners.get(self._replica.root_id) is self:
            del self._services.owners[self._replica.root_id]
        if not task.cancelled() and (error := task.exception()):
            logger.debug("Session %s could not go on: %s", self._replica.root_id, error)
        self.journal.changed.fire()

    def _on_change(self) -> None:
        if self.journal.failure and self._runner and not self._runner.done() and self._stop_by is None:
            self.task.cancel()
        elif self._log.run.cancel_requested and self._log.run.id == self.run_id:
            self.cancel()

    async def _run(self) -> None:
        context = await self._begin()
        while not self._cancelled:
            answers = self._replica.answers
            self._runner = asyncio.create_task(self._turn(context))
            await asyncio.wait([self._runner])
            try:
                turn = self._runner.result()
            except (Exception, asyncio.CancelledError) as error:
                if self.journal.failure:
                    raise self.journal.failure from None
                if not isinstance(error, OarlockError):
                    logger.error("Run %s failed", self.run_id, exc_info=error)
                return await self._end("error", error=_failure(error))
            if turn.status != "waiting":
                return await self._end(turn.status, turn.text)
            if await self._park(answers):
                return None
        return await self._end("cancelled")

    async def _turn(self, context: Context) -> TurnResult:
        return await RUNNERS[context.agent.setup.spec.runner](context, context.emit)

    async def _begin(self) -> Context:
        root_id, log, prompt = self._replica.root_id, self._log, self._prompt
        new = self._template is not None
        if (other := self._services.local_owner(root_id)) and other.leaving:
            await other.done()
        if not new:
            await self._replica.refresh()
        # Check before claiming: whoever finds the session claimed trusts the claimant to carry on with it.
        agent, logged = self._bind(), log.setup
        files = await prompt.files(agent.setup.cwd) if prompt else []
        await self.journal.claim(new=new)
        self._check()
        if log.setup is not logged:
            agent = self._bind()
        self._services.owners[root_id] = self
        self._services.parked.pop(root_id, None)
        self.journal.lease.secrets = tuple(encode(secret)[1:-1] for secret in agent.secrets)
        if prompt and log.run.unfinished:
            # Its owner is gone, and the user has moved on.
            await self.journal.commit(ending(root_id, log, "cancelled"))
        self.run_id = new_id("run") if prompt else log.run.id
        context = self._context = Context(self.journal, agent, self.run_id)
        events: list[Event] = [RunStarted() if prompt else RunResumed()]
        if agent.setup != log.setup:
            events.append(Configured(agent.setup))
        if prompt:
            text: list[Block] = [TextBlock(prompt.text)] if prompt.text.strip() else []
            events.append(UserMessage((*map(context.keep, files), *text)))
        elif log.partial_text or log.partial_thinking:
            events.append(StepRetried("The process that ran this step stopped."))
        self.start = self._replica.pos
        await self.journal.commit(addressed(events, root_id, self.run_id))
        return context

    def _bind(self) -> Agent:
        if (setup := self._log.setup or self._template) is None:
            raise self._replica.store.missing("session", self._replica.root_id)
        self._check()
        return bind(self._services, setup, self._options)

    def _check(self) -> None:
        root_id, log, prompt = self._replica.root_id, self._log, self._prompt
        if prompt and (log.open_requests or (log.run.unfinished and log.run.result)):
            todo = f"Answer {', '.join(log.open_requests)}" if log.open_requests else "Resume it"
            raise SessionBusyError(f"Session {root_id} has a run that is waiting. {todo}, or cancel it.")
        if not prompt and not log.run.unfinished:
            raise NotFoundError(f"Session {root_id} has no unfinished run. Give it a prompt.")

    async def _park(self, answers: int) -> bool:
        """Park, unless an answer has come since the runner was called."""

        def unanswered() -> bool:
            return self._replica.answers == answers

        while unanswered() and self.reader_at not in (None, self._replica.pos):
            await asyncio.wait([self.journal.changed.wait(), self.reader_moved.wait()], return_when="FIRST_COMPLETED")
        return await self.journal.conclude(
            lambda: ending(self._replica.root_id, self._log, "waiting") if unanswered() else []
        )

    async def _end(self, status: Status, text: str | None = None, error: Failure | None = None) -> None:
        def events() -> list[Event]:
            ours = self._log.run.id == self.run_id and not self.journal.lease.given_up
            return ending(self._replica.root_id, self._log, status, text, error) if ours else []

        if self._context:
            self._context.close()
        await self.journal.conclude(events)

    async def _stop(self) -> None:
        now = asyncio.get_running_loop().time()
        self._stop_by = self._stop_by or now + GRACE
        if self._runner:
            if not self._runner.cancelling():
                self._runner.cancel()
            await asyncio.wait([self._runner], timeout=max(0, self._stop_by - now))
            self._runner.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self._context is None:
            return
        self._context.close()
        if self._cancelled:
            await self._end("cancelled")
        else:
            await self.journal.conclude(list)
        if self.journal.failure:
            raise self.journal.failure


def _failure(error: BaseException) -> Failure:
    return Failure(error.code if isinstance(error, OarlockError) else "error", describe(error))
