"""The context and the `emit` that a runner is given for one turn."""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from oarlock.protocol.content import FileBlock, text_of
from oarlock.protocol.errors import OarlockError
from oarlock.protocol.events import Delta, Event, Result, ToolOutput, UserMessage
from oarlock.protocol.fold import Transcript
from oarlock.runners.coalescer import Coalescer
from oarlock.runners.contract import Agent
from oarlock.runners.hooks import HookEvent, HookInput
from oarlock.runtime.binding import Binding
from oarlock.runtime.endings import addressed
from oarlock.runtime.journal import Journal
from oarlock.runtime.resources import Resources
from oarlock.tools.contract import Attachment


@dataclass
class Tree:
    """What a run and its children share."""

    journal: Journal
    binding: Binding
    resources: Resources
    #: How many children were started, or are about to be.
    children: int = 0


def kept(attachment: Attachment, blobs: dict[str, bytes]) -> FileBlock:
    digest = hashlib.sha256(attachment.data).hexdigest()
    blobs[digest] = attachment.data
    return FileBlock(attachment.name, attachment.media_type, digest, len(attachment.data))


class Context:
    def __init__(self, tree: Tree, agent: Agent, log: Transcript) -> None:
        self.tree, self.agent, self.transcript = tree, agent, log
        self.session_id, self.run_id = log.session_id, log.run.id
        self.root = tree.journal.replica.transcript
        self.jobs = tree.resources.jobs
        self._journal = tree.journal
        self._loop = asyncio.get_running_loop()
        self._deltas = Coalescer(self._add)
        self._closed = False

    def changed(self) -> asyncio.Future[None]:
        return self._journal.changed.wait()

    def keep(self, attachment: Attachment) -> FileBlock:
        return kept(attachment, self._journal.blobs)

    async def load_blob(self, digest: str) -> bytes:
        return await self._journal.replica.store.blob(digest)

    def hook_input(self, event: HookEvent, **fields: Any) -> HookInput:
        place: dict[str, Any] = {"session_id": self.session_id, "run_id": self.run_id, "cwd": self.agent.setup.cwd}
        place["agent"] = self.agent.name
        return HookInput(event=event, **(place | fields))

    async def take_steering(self) -> list[str]:
        said = [steered.content for steered in self.transcript.run.steering]
        if said:
            await self.emit(*(UserMessage(content, "steer") for content in said))
        return list(map(text_of, said))

    async def run_child(self, call_id: str, name: str, prompt: str) -> Result | None:
        from oarlock.runtime.subagents import run_child

        return await run_child(self, call_id, name, prompt)

    def show(self, call_id: str, text: str) -> None:
        delta = ToolOutput(call_id, text)
        if asyncio._get_running_loop() is self._loop:
            self._push(delta)
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._push, delta)

    async def emit(self, *events: Event) -> None:
        if self._over:
            raise OarlockError(f"The turn of run {self.run_id} has ended, so nothing more can be emitted for it.")
        if len(events) == 1 and isinstance(events[0], Delta):
            self._push(events[0])
        else:
            self._deltas.flush()
            await self._journal.commit(addressed(events, self.transcript))

    def close(self) -> None:
        self._deltas.flush()
        self._closed = True

    @property
    def _over(self) -> bool:
        return self._closed or self._journal.closed

    def _push(self, delta: Delta) -> None:
        if delta.text and not self._over:
            self._deltas.push(delta)

    def _add(self, delta: Delta) -> None:
        if not self._journal.closed:
            self._journal.add(*addressed([delta], self.transcript))
