"""Logging another agent's words and calls, in whatever order they come, as messages that any provider takes."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal

from oarlock.protocol.content import Block, StopReason, TextBlock, ThinkingBlock, ToolCallBlock
from oarlock.protocol.events import AssistantMessage, TextDelta, ThinkingDelta, ToolResult, ToolStarted
from oarlock.protocol.fold import CallState
from oarlock.protocol.ids import new_id
from oarlock.tools.metadata import ToolMeta, resolve_tool_meta

if TYPE_CHECKING:
    from oarlock.runners.contract import RunContext

Side = Literal["stream", "gate"]


class Recorder:
    """A call may be reported by the stream, by the gate, or by both in either order. It is logged once."""

    def __init__(self, ctx: "RunContext") -> None:
        self.tool_meta: Mapping[str, ToolMeta] = {}
        #: Whether this turn has reported what it used.
        self.priced = False
        self._ctx = ctx
        self._thinking: list[str] = []
        self._blocks: list[str] = []
        self._deltas: list[str] = []
        #: The calls that only one side has reported so far, with the id that it gave.
        self._single: list[tuple[Side, str, CallState]] = []
        self._by_id: dict[str, CallState] = {}
        self._settled: set[str] = set()
        self._lock = asyncio.Lock()
        self._stream_idle = asyncio.Event()
        self._stream_idle.set()

    @asynccontextmanager
    async def handling(self) -> AsyncIterator[None]:
        """Around each item of the stream, so that the gate does not get ahead of what the agent has already said."""
        self._stream_idle.clear()
        try:
            yield
        finally:
            self._stream_idle.set()

    async def think(self, text: str) -> None:
        self._thinking.append(text)
        await self._ctx.emit(ThinkingDelta(text))

    async def say(self, text: str) -> None:
        if text:
            gap = "\n\n" if self._blocks and not self._deltas else ""
            self._deltas.append(text)
            await self._ctx.emit(TextDelta(gap + text))

    async def said(self, text: str) -> None:
        if not self._deltas:
            await self.say(text)
        self._deltas.clear()
        self._blocks += [text] if text else []

    async def flush(self, *calls: ToolCallBlock, whole_only: bool = False) -> None:
        """Log what was said as one reply. Its cost is reported apart from it."""
        if whole_only:
            self._deltas.clear()
        text = "\n\n".join(filter(None, [*self._blocks, "".join(self._deltas)]))
        content: list[Block] = [ThinkingBlock("".join(self._thinking))] if self._thinking else []
        content += [*([TextBlock(text)] if text else []), *calls]
        self._thinking, self._blocks, self._deltas = [], [], []
        stop: StopReason = "tool_use" if calls else "end_turn"
        if content or self._ctx.transcript.partial_text:
            await self._ctx.emit(AssistantMessage(tuple(content), stop, self._ctx.agent.model.name, cost_usd=0.0))

    async def call(self, side: Side, id: str, name: str, input: dict[str, Any]) -> CallState:
        if side == "gate":
            await asyncio.sleep(0)
            while not self._stream_idle.is_set():
                await self._stream_idle.wait()
        async with self._lock:
            state = self._other_half(side, id, name, input)
            if state is None:
                log = self._ctx.transcript
                call = ToolCallBlock(id if id and id not in log.call_ids else new_id("call"), name, input)
                await self.flush(call)
                state = log.calls[call.id]
                self._single.append((side, id, state))
            self._by_id[id] = state
            return state

    def _other_half(self, side: Side, id: str, name: str, input: dict[str, Any]) -> CallState | None:
        """By id where both sides have one. Else by name, as a framework may fill in defaults before the gate."""
        fitting = [
            entry
            for entry in self._single
            if entry[0] != side and (entry[1] == id if entry[1] and id else entry[2].call.name == name)
            if side == "stream" or entry[2].call.id not in self._settled
        ]
        if not fitting:
            return None
        found = next((entry for entry in fitting if entry[2].call.input == input), fitting[0])
        self._single = [entry for entry in self._single if entry is not found]
        return found[2]

    def find(self, id: str) -> CallState | None:
        return self._by_id.get(id)

    async def start(self, state: CallState, input: dict[str, Any]) -> None:
        call = state.call
        if state.started is None:
            meta = resolve_tool_meta(call.name, input, self.tool_meta)
            await self._ctx.emit(ToolStarted(call.id, call.name, input, *meta))

    def claim_result(self, state: CallState) -> bool:
        """True for the first who asks: that one logs the call's result."""
        first = state.call.id not in self._settled
        self._settled.add(state.call.id)
        return first

    async def settle(self, state: CallState, text: str, is_error: bool, diff: str | None = None) -> None:
        if self.claim_result(state):
            await self._ctx.emit(ToolResult(state.call.id, state.call.name, text, is_error, diff=diff))
