"""Hosting a run: from claiming its session until it ends, parks, or is left for another process."""

import asyncio
import copy
import logging
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from oarlock.protocol.errors import (
    AbandonedError,
    ConfigError,
    MissingCodeError,
    OarlockError,
    RunnerError,
    UnavailableError,
)
from oarlock.protocol.events import (
    Event,
    Notice,
    Result,
    RunResumed,
    StepRetried,
)
from oarlock.protocol.ids import new_id
from oarlock.runners.native.loop import native
from oarlock.runtime import holding
from oarlock.runtime.admission import check_admitted, is_next_in_queue, why_not_resumed
from oarlock.runtime.binding import Binding
from oarlock.runtime.context import Context, Scope, Tree
from oarlock.runtime.endings import addressed, cut_off_in, ending, failed, result_of, run_started, stamped, withdrawal
from oarlock.runtime.journal import Journal
from oarlock.runtime.merging import code_for, matching_code
from oarlock.runtime.nesting import bind
from oarlock.runtime.opening import Start, end_session, news, opening, ready_from
from oarlock.runtime.options import Options
from oarlock.runtime.replica import Replica, Signal
from oarlock.runtime.services import Services
from oarlock.runtime.turn import SILENT, Outcome, take_turn

#: How long a cancelled runner gets before its run is ended without it.
GRACE = 5.0
logger = logging.getLogger("oarlock")


class Host:
    """Starts a run, or continues the session's unfinished one, on a task of its own.

    Cancelling that task stops the runner and leaves the run resumable; `cancel` ends the run too.
    """

    def __init__(
        self,
        services: Services,
        replica: Replica,
        options: Options,
        new: Start | None = None,
        *,
        unattended: bool = False,
    ) -> None:
        """`unattended` is for a run that follows from the queue, where nobody would hear why it cannot start."""
        services.check_open()
        self.journal = Journal(replica, self._on_change)
        #: The number after which this host's events come, once there are any.
        self.start: int | None = None
        self.run_id = ""
        #: While a reader is attached, how far it has read and asked for more. The run does not park ahead of it.
        self.reader_at: int | None = None
        self.reader_moved, self.began_to_wait = Signal(), Signal()
        self._services, self._replica, self.options, self._new = services, replica, options, new
        self._log = replica.transcript
        self._tree = Tree(self.journal)
        self._scope: Scope | None = None
        self._context: Context | None = None
        self._runner: asyncio.Task[Outcome] | None = None
        self._output: Any = None
        self._cancelled, self._unattended = False, unattended
        self._stop_by: float | None = None
        #: It waits for the runtime to have room for it.
        self.queued = False
        self._has_slot = self._logged = False
        self.task = asyncio.create_task(self._main())
        self.task.add_done_callback(self._finished)
        services.hosts.add(self)

    @property
    def leaving(self) -> bool:
        return self._cancelled or self.task.done() or (self.start is not None and self.journal.lease.given_up)

    @property
    def holding(self) -> bool:
        """Its run is waiting, and its runner with it."""
        run = self._log.run
        return not self.leaving and run.id == self.run_id and run.unfinished and run.result is not None

    def cancel(self) -> None:
        """Any thread may call this. A run that has not begun still does, so that it ends on a result."""
        if not self.leaving:
            self._cancelled = True
            if self.start is not None:
                self.task.get_loop().call_soon_threadsafe(self.task.cancel)

    def read_to(self, seq: int | None) -> None:
        self.reader_at = seq
        self.reader_moved.fire()

    async def begun(self) -> int:
        """Wait for the run's first events, and return `start`. Raises what kept it from starting."""
        # Not by the log's length: the events may be those of another, who has created the same session first.
        while not (self._logged or self.queued or self.task.done()):
            await self.journal.changed.wait()
        if not (self._logged or self.queued):
            await self.result()
        assert self.start is not None
        return self.start

    async def done(self) -> None:
        if not self.task.done():
            await asyncio.wait([self.task])

    async def settled(self) -> None:
        """After a result: wait until the session is free, unless the runner stays to wait for a person."""
        if self.leaving:
            await self.done()

    async def result(self) -> Result:
        while not self.task.done():
            woken: list[asyncio.Future[Any]] = [self.task, self.began_to_wait.wait()]
            await asyncio.wait(woken, return_when=asyncio.FIRST_COMPLETED)
            if self.holding and (waiting := self._log.run.result):
                return copy.deepcopy(waiting)
        result = None if self.task.cancelled() else self.task.result()
        if result is None:
            raise UnavailableError(f"Session {self._replica.root_id} was shut down before its run ended. Resume it.")
        return self.typed(result)

    def typed(self, result: Result) -> Result:
        """With its output as the caller's type."""
        return result if result.output is None or result.run_id != self.run_id else replace(result, output=self._output)

    async def _main(self) -> Result | None:
        services, root_id = self._services, self._replica.root_id
        self._resources = services.resources.hold(root_id)
        try:
            with self.journal:
                await self._host()
            return self._hand_on()
        finally:
            if self._has_slot and services.slots:
                services.slots.release()
            with suppress(asyncio.CancelledError):
                if self._new and self._new.last and self.start is not None:
                    await end_session(self.options, self._log, "close")
                await asyncio.sleep(0)  # The host of a queued run takes its hold first.
            if closing := services.resources.release(root_id):
                with suppress(asyncio.CancelledError):
                    await closing.closed()

    async def _host(self) -> None:
        stopping = False
        while True:
            try:
                return await (self._stop() if stopping else self._run())
            except asyncio.CancelledError:
                # Stopping is bounded, and a loop that shuts down may cancel again in the middle of it.
                stopping = True

    def _hand_on(self) -> Result | None:
        """The result. A run that has parked keeps its code at hand, and one that was queued gets a host."""
        services, root_id, run = self._services, self._replica.root_id, self._log.run
        if (ours := self._log.results.get(self.run_id)) is None or (run.id == self.run_id and run.result is None):
            return None
        if run.unfinished and run.id == self.run_id and (code := code_for(self._log.setup, self.options)):
            services.kept_code[root_id] = services.kept_code.get(root_id, {}) | {run.id: code}
        elif is_next_in_queue(run) and not services.closed:
            own = run.id in services.kept_code.get(root_id, ())
            code = {} if own else matching_code(self._log.setup, self.options)
            Host(services, Replica(services.store, root_id), code, unattended=True)
        services.forget_code(self._log)
        return copy.deepcopy(ours)  # So that the caller cannot change the transcript through it.

    def _finished(self, task: asyncio.Task[Result | None]) -> None:
        self._services.hosts.discard(self)
        if self._services.owners.get(self._replica.root_id) is self:
            del self._services.owners[self._replica.root_id]
        if not task.cancelled() and (error := task.exception()):
            say = self._say if self._logged else logger.debug
            say("Session %s could not go on: %s", self._replica.root_id, error)
        elif not task.cancelled() and (result := task.result()):
            self._say("Run %s: %s.", self.run_id, result.status)
        self.journal.changed.fire()

    def _say(self, message: str, *values: object) -> None:
        """A worker has no caller to tell."""
        logger.log(logging.INFO if self._services.worker else logging.DEBUG, message, *values)

    def _on_change(self) -> None:
        if self.journal.failure and self._runner and not self._runner.done() and self._stop_by is None:
            self.task.cancel()
        elif self._log.run.cancel_requested and self._log.run.id == self.run_id:
            self.cancel()

    async def _run(self) -> None:
        log = self._log
        try:
            scope = await self._begin()
        except ConfigError as error:
            if not self._unattended or isinstance(error, MissingCodeError):
                raise
            if not self.journal.lease.claimed:
                await self.journal.claim()
            if not is_next_in_queue(log.run):
                raise
            self.run_id, self.start = log.run.id, self._replica.seq
            return await self._fail(error)
        if not log.run.unfinished:  # A hook refused its prompt, or it could not be recovered.
            return None
        connected, agent = False, scope.binding.agent
        while not self._cancelled:
            answers = len(log.run.answers)
            self._runner = asyncio.create_task(self._turn(scope, connected))
            watched, silence = agent.runner is not native or agent.setup.saved, agent.capabilities.idle_timeout
            if watched and not await holding.watch(self, self._tree, self._runner, silence):
                await self._stop_runner()
                return await self._fail(RunnerError(SILENT.format(silence)))
            await asyncio.wait([self._runner])
            if self.journal.failure:
                self._runner.add_done_callback(_retrieve)
                raise self.journal.failure
            (result, self._output), connected = self._runner.result(), True
            if await (self._park(answers) if result.status == "waiting" else self._finish(result)):
                return None
        return await self._end_cancelled()

    async def _turn(self, scope: Scope, connected: bool) -> Outcome:
        self._context = Context(self._tree, scope, scope.binding.agent, self._log)
        return await take_turn(self._context, connect=not connected)

    async def _begin(self) -> Scope:
        root_id, log, new = self._replica.root_id, self._log, self._new
        fresh = bool(new and new.template)
        if (other := self._services.local_owner(root_id)) and other.leaving:
            await other.done()
        if not fresh:
            await self._replica.refresh()
        # Check before claiming: whoever finds the session claimed trusts the claimant to carry on with it.
        binding, logged = await self._bind(), log.setup
        if new and new.prompt.compact is not None and not binding.agent.capabilities.compacts:
            raise ConfigError(f"The runner {binding.agent.setup.spec.runner} cannot be asked to compact.")
        files = await new.prompt.files(binding.agent.setup.cwd) if new else []
        await self.journal.claim(new=fresh)
        check_admitted(self._log, new=self._new is not None)
        if log.setup is not logged:
            binding = await self._bind()
        agent = binding.agent
        if not (fresh and root_id in self._services.owners):
            self._services.owners[root_id] = self
        self.journal.lease.secrets = agent.secrets
        if new and log.run.unfinished:
            # Its owner is gone, and the user has moved on.
            await self.journal.conclude(lambda: ending(log, result_of(log, "cancelled")), give_up=False)
        self.run_id = new.run_id or new_id("run") if new else log.run.id
        recovered = self.journal.lease.taken_over and not (is_next_in_queue(log.run) or log.run.requeued)
        hopeless = None if new or is_next_in_queue(log.run) else why_not_resumed(log, agent, recovered)
        scope, full = Scope(binding, self._resources), bool(self._services.slots and self._services.slots.locked())
        # One that is logged as queued already stays so, without a word more.
        if not (full := full and bool(new or not is_next_in_queue(log.run))):
            await self._take_slot(scope)
        trace = self._services.trace_for(agent.setup, root_id, self.run_id) if new else ""
        begins = new and run_started(
            agent.setup, compact=new.prompt.compact, schedule=new.schedule, queued=full, trace=trace
        )
        events: list[Event] = [begins or RunResumed(recovered, queued=full), *news(ready := ready_from(binding), log)]
        if new:
            events += await opening(new, files, ready, self.journal, self.run_id)
        events = stamped(events, root_id, self.run_id)
        for cut_off in () if new else cut_off_in(log):
            events += addressed([StepRetried("The process that ran this step stopped.")], cut_off)
        self._scope, self.start = scope, self._replica.seq if self.start is None else self.start
        await self.journal.commit(events)
        self._logged, self._services.owners[root_id] = True, self
        self._say("Run %s %s.", self.run_id, "began" if new else "was taken over" if recovered else "was taken up")
        self.journal.changed.fire()
        if full and not hopeless and log.run.unfinished:
            await self._take_slot(scope)
            await self.journal.commit(addressed([RunResumed()], log))
        if hopeless:
            await self._fail(AbandonedError(f"{hopeless} Give the session a new prompt to go on."))
        return scope

    async def _take_slot(self, scope: Scope) -> None:
        """While it waits, its run is in the log and can be cancelled, or left for the next process."""
        if (slots := self._services.slots) is None or self._cancelled:
            return
        if slots.locked():
            self._scope, self.start = scope, self._replica.seq if self.start is None else self.start
            self.queued = True
            self.journal.changed.fire()
            if self._services.closed:
                raise asyncio.CancelledError
        await slots.acquire()
        self._has_slot, self.queued = True, False

    async def _bind(self) -> Binding:
        if (setup := self._log.setup or (self._new and self._new.template)) is None:
            raise self._replica.store.missing("session", self._replica.root_id)
        check_admitted(self._log, new=self._new is not None)
        code = self._services.kept_code.get(self._replica.root_id, {}).get(self._log.run.id)
        if code and self._new is None:
            self.options = code_for(setup, code) | self.options
        return await bind(self._services, setup, self.options, mid_run=self._new is None)

    async def _park(self, answers: int) -> bool:
        """Park, unless an answer has come since the runner was called."""
        log = self._log

        def unanswered() -> bool:
            return len(log.run.answers) == answers

        while unanswered() and self.reader_at not in (None, self._replica.seq):
            await asyncio.wait([self.journal.changed.wait(), self.reader_moved.wait()], return_when="FIRST_COMPLETED")
        return await self.journal.conclude(lambda: ending(log, result_of(log, "waiting")) if unanswered() else [])

    async def _finish(self, result: Result) -> bool:
        """End the run, unless steering has come that the model should still see."""
        log = self._log
        steerable = result.status == "success" and log.run.started.compact is None
        return await self.journal.conclude(lambda: [] if steerable and log.run.steering else ending(log, result))

    async def _fail(self, error: OarlockError) -> None:
        log = self._log
        await self.journal.conclude(lambda: ending(log, failed(log, error)))

    async def _end_cancelled(self) -> None:
        log, forced = self._log, self._runner is not None and not self._runner.done()

        def events() -> list[Event]:
            notice = [Notice(f"The runner did not stop within {GRACE:g} s, and was left behind.")] if forced else []
            return addressed(notice, log) + ending(log, result_of(log, "cancelled")) if self._unfinished else []

        await self.journal.conclude(events)

    @property
    def _unfinished(self) -> bool:
        return self._log.run.id == self.run_id and self._log.run.unfinished and not self.journal.lease.given_up

    async def _stop_runner(self) -> None:
        log, now = self._log, asyncio.get_running_loop().time()
        self._stop_by = self._stop_by or now + GRACE
        if self._runner:
            self._tree.cancelled.set()
            if not self._runner.cancelling():
                self._runner.cancel()
            self._runner.add_done_callback(_retrieve)
            if self._cancelled and self._unfinished and not self.journal.failure:
                await self.journal.conclude(lambda: withdrawal(log), give_up=False)
            await asyncio.wait([self._runner], timeout=max(0, self._stop_by - now))
        if self._context:
            self._context.close()
        self.journal.closed = True

    async def _stop(self) -> None:
        await self._stop_runner()
        if self._scope is None:
            return
        if self._cancelled or not (self._scope.binding.agent.capabilities.durable or is_next_in_queue(self._log.run)):
            await self._end_cancelled()
        else:
            await self.journal.conclude(list)
        if self.journal.failure:
            raise self.journal.failure


def _retrieve(task: asyncio.Task[Any]) -> None:
    if not task.cancelled():
        task.exception()
