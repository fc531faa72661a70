"""The context and the `emit` that a runner is given for one turn."""

import asyncio
import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from oarlock.models.contract import Model
from oarlock.protocol.blanking import blanked_bytes
from oarlock.protocol.content import FileBlock, Message, files_in, text_of
from oarlock.protocol.errors import RunnerError
from oarlock.protocol.events import Delta, Event, Notice, RequestClosed, Result, Status, ToolOutput, UserMessage
from oarlock.protocol.fold import Transcript
from oarlock.runners.coalescer import Coalescer
from oarlock.runners.contract import Agent, Errand, RunContext
from oarlock.runners.hooks import HookEvent, HookInput, hook_input
from oarlock.runners.native import prompts
from oarlock.runners.native.invocation import offered
from oarlock.runners.recorder import Recorder
from oarlock.runners.tracing import TurnSpan
from oarlock.runtime.binding import Binding
from oarlock.runtime.cost import reached_cap
from oarlock.runtime.emitted import Emitted
from oarlock.runtime.endings import addressed, ending, result_of
from oarlock.runtime.journal import Journal
from oarlock.runtime.redaction import Redactor
from oarlock.runtime.replica import Signal
from oarlock.runtime.resources import Resources
from oarlock.tools.contract import Attachment, Tool


@dataclass
class Tree:
    """What a run and its children share."""

    journal: Journal
    #: By the session whose options they run under: how many children were started, or are about to be.
    children: dict[str, int] = field(default_factory=dict)
    cancelled: asyncio.Event = field(default_factory=asyncio.Event)
    #: The calls and requests for which a runner waits in place, and word that they have changed.
    waiting: list[str] = field(default_factory=list)
    stirred: Signal = field(default_factory=Signal)


class Scope(NamedTuple):
    """What an agent shares with its subagents."""

    binding: Binding
    resources: Resources


def kept(attachment: Attachment, blobs: dict[str, bytes], secrets: Iterable[str]) -> FileBlock:
    data = blanked_bytes(attachment.data, secrets) if attachment.media_type.startswith("text/") else attachment.data
    digest = hashlib.sha256(data).hexdigest()
    blobs[digest] = data
    return FileBlock(attachment.name, attachment.media_type, digest, len(data))


class Context:
    def __init__(self, tree: Tree, scope: Scope, agent: Agent, log: Transcript) -> None:
        self.tree, self.scope, self.agent, self.transcript = tree, scope, agent, log
        self.session_id, self.run_id = log.session_id, log.run.id
        self.root = tree.journal.replica.transcript
        self.jobs, self.kept = scope.resources.jobs, scope.resources.kept
        self._journal = tree.journal
        self._loop = asyncio.get_running_loop()
        self._redactor = Redactor(agent.secrets, self._add)
        self._deltas = Coalescer(self._redactor.push)
        self._closed = False
        self.span: TurnSpan | None = None
        self.cancelled = tree.cancelled
        self.emitted = Emitted(log)
        self.begin_turn()

    def begin_turn(self) -> None:
        """The turn answers the messages that end the history: a prompt, steering, or a word from a hook."""
        log = self.transcript
        own, count = log.messages[log.run.start :], 0
        while count < len(own) and own[-1 - count].role == "user":
            count += 1
        said = own[len(own) - count :]
        self.message = "\n\n".join(message.text for message in said)
        self.attachments: tuple[FileBlock, ...] = tuple(file for message in said for file in files_in(message))
        self.history: list[Message] = log.history[: len(log.history) - count]

    @property
    def cwd(self) -> str:
        return self.agent.setup.cwd

    @property
    def model(self) -> Model:
        return self.agent.model

    @property
    def options(self) -> Mapping[str, Any]:
        return self.agent.options

    @property
    def system_prompt(self) -> str:
        return prompts.system_prompt(self.agent, with_default=False)

    @property
    def tools(self) -> Mapping[str, Tool]:
        return offered(self)

    @property
    def resume_token(self) -> str | None:
        return self.transcript.resume_token

    @cached_property
    def recorder(self) -> Recorder:
        return Recorder(self)

    async def wait_for_answer(self, waiter: str, seen: int) -> None:
        tree, run = self.tree, self.root.run
        tree.waiting.append(waiter)
        tree.stirred.fire()
        try:
            while not (self.cancelled.is_set() or self._over) and (len(run.answers) <= seen or run.result):
                await self.changed()
        finally:
            tree.waiting.remove(waiter)
            tree.stirred.fire()
        if self.cancelled.is_set() or self._over:
            raise asyncio.CancelledError

    async def withdraw(self, id: str) -> None:
        log = self.transcript

        def events() -> list[Event]:
            if self._over:
                return []
            own = [
                r.id for r in log.open_requests.values() if id in (r.id, r.call_id) and r.session_id == log.session_id
            ]
            child = log.children.get(id)
            below = ending(child, result_of(child, "cancelled")) if child and child.run.unfinished else []
            return below + addressed(map(RequestClosed, own), log)

        await self._journal.conclude(events, give_up=False)

    def changed(self) -> asyncio.Future[None]:
        return self._journal.changed.wait()

    def keep(self, attachment: Attachment) -> FileBlock:
        return kept(attachment, self._journal.blobs, self.agent.secrets)

    async def load_blob(self, digest: str) -> bytes:
        return await self._journal.replica.store.blob(digest)

    def hook_input(self, event: HookEvent, **fields: Any) -> HookInput:
        about = hook_input(event, self.agent.setup, self.session_id, self.run_id)
        return replace(about, **{"agent": self.agent.name, **fields})

    async def take_steering(self) -> list[str]:
        said = [] if self.emitted.open_calls else [steered.content for steered in self.transcript.run.steering]
        if said:
            await self.emit(*(UserMessage(content, "steer") for content in said))
        return list(map(text_of, said))

    async def run_child(self, call_id: str, name: str, prompt: str) -> Result | None:
        from oarlock.runtime.subagents import run_child

        return await run_child(self, call_id, name, prompt)

    async def run_errand(self, key: str, errand: Errand) -> Result | None:
        from oarlock.runtime.errands import run_errand

        return await run_errand(self, key, errand)

    async def reached_cap(self) -> bool:
        specs = [log.setup.spec for log in self.transcript.lineage() if log.setup]
        if why := await reached_cap(self._journal.replica.store, specs):
            await self.emit(Notice(why))
        return bool(why)

    async def begin_child(self, call_id: str, name: str, prompt: str) -> "Context":
        from oarlock.runtime.subagents import begin_child

        return await begin_child(self, call_id, name, prompt)

    async def end_child(self, child: RunContext, status: Status) -> None:
        assert isinstance(child, Context)
        child.close()
        log = child.transcript
        await self._journal.conclude(lambda: ending(log, result_of(log, status)), give_up=False)

    def show(self, call_id: str, text: str) -> None:
        delta = ToolOutput(call_id, text)
        if asyncio._get_running_loop() is self._loop:
            self._push(delta)
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._push, delta)

    async def emit(self, *events: Event) -> None:
        if self._over:
            raise RunnerError(f"The turn of run {self.run_id} has ended, so nothing more can be emitted for it.")
        self.emitted.check(events)
        if len(events) == 1 and isinstance(events[0], Delta):
            self._push(events[0])
        else:
            self._deltas.flush()
            self._redactor.release(events)
            if self.span:
                self.span.saw(events)
            await self._journal.commit(addressed(events, self.transcript))

    async def settled(self) -> None:
        """Wait until the transcript has all that was emitted."""
        self._deltas.flush()
        self._redactor.release()
        await self._journal.conclude(list)

    def close(self) -> None:
        self._deltas.flush()
        self._redactor.release()
        self._closed = True

    @property
    def _over(self) -> bool:
        return self._closed or self._journal.closed or not self.transcript.run.unfinished

    def _push(self, delta: Delta) -> None:
        if delta.text and not self._over:
            self._deltas.push(delta)

    def _add(self, delta: Delta) -> None:
        if not self._journal.closed:
            self._journal.add(*addressed([delta], self.transcript))
