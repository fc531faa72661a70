"""The context and the `emit` that a host gives a runner."""

import asyncio
import hashlib
from contextlib import suppress

from msgspec.structs import replace

from oarlock.protocol.content import FileBlock
from oarlock.protocol.errors import OarlockError
from oarlock.protocol.events import Delta, Event, ToolOutput
from oarlock.runners.coalescer import Coalescer
from oarlock.runners.contract import Agent
from oarlock.runtime.endings import addressed
from oarlock.runtime.journal import Journal
from oarlock.tools.contract import Attachment


class Context:
    def __init__(self, journal: Journal, agent: Agent, run_id: str) -> None:
        self.session_id = journal.replica.root_id
        self.run_id = run_id
        self.agent = agent
        self.transcript = journal.replica.transcript
        self._journal = journal
        self._loop = asyncio.get_running_loop()
        self._deltas = Coalescer(self._add)
        self._closed = False

    def changed(self) -> asyncio.Future[None]:
        return self._journal.changed.wait()

    def keep(self, attachment: Attachment) -> FileBlock:
        digest = hashlib.sha256(attachment.data).hexdigest()
        self._journal.blobs[digest] = attachment.data
        return FileBlock(attachment.name, attachment.media_type, digest, len(attachment.data))

    async def load_blob(self, digest: str) -> bytes:
        return await self._journal.replica.store.blob(digest)

    def show(self, call_id: str, text: str) -> None:
        delta = ToolOutput(call_id, text)
        if asyncio._get_running_loop() is self._loop:
            self._push(delta)
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._push, delta)

    async def emit(self, *events: Event) -> None:
        if self._closed:
            raise OarlockError(f"Run {self.run_id} has ended, so nothing more can be emitted for it.")
        if len(events) == 1 and isinstance(events[0], Delta):
            self._push(events[0])
        else:
            self._deltas.flush()
            await self._journal.commit(addressed(events, self.session_id, self.run_id))

    def close(self) -> None:
        self._deltas.flush()
        self._closed = True

    def _push(self, delta: Delta) -> None:
        if delta.text and not self._closed:
            self._deltas.push(delta)

    def _add(self, delta: Delta) -> None:
        self._journal.add(replace(delta, session_id=self.session_id, run_id=self.run_id))
