"""Settling one reply's tool calls: in which order they are judged, and when each may start."""

import asyncio

from oarlock.permissions.decisions import Allow, Deny
from oarlock.protocol.errors import ToolError
from oarlock.protocol.events import RequestOpened
from oarlock.protocol.fold import CallState
from oarlock.runners.contract import Emit, RunContext
from oarlock.runners.gate import judge_answer, judge_call, request_for
from oarlock.runners.native import prompts
from oarlock.runners.native.invocation import Invocation, failed
from oarlock.tools.contract import ToolReply

MAX_SIDE_BY_SIDE = 32


async def settle_calls(ctx: RunContext, emit: Emit) -> bool:
    """Give each call its result. False means that the rest wait for a person, and that nothing is running."""
    log, step = ctx.transcript, _Step(ctx, emit)
    try:
        while log.calls:
            seen = log.seq
            await step.advance()
            if log.seq == seen:
                if not step.running:
                    return False
                await asyncio.wait([*step.running.values(), ctx.changed()], return_when=asyncio.FIRST_COMPLETED)
            for call_id in [call_id for call_id, task in step.running.items() if task.done()]:
                step.running.pop(call_id).result()
        return True
    finally:
        if step.running:
            for task in step.running.values():
                # A second cancellation would break into a tool's clean-up.
                if not task.cancelling():
                    task.cancel()
            await asyncio.gather(*step.running.values(), return_exceptions=True)


class _Step:
    def __init__(self, ctx: RunContext, emit: Emit) -> None:
        self.ctx = ctx
        self.emit = emit
        self.running: dict[str, asyncio.Task[None]] = {}
        self._judged_ahead: set[str] = set()

    async def advance(self) -> None:
        """Start what can start. A call waits for the mutating calls before it; a mutating one, for all that run."""
        behind_change = behind_person = False
        for state in list(self.ctx.transcript.calls.values()):
            call = state.call
            tool = self.ctx.agent.tools.get(call.name)
            mutates = not (tool and tool.read_only)
            if state.result is None and call.id not in self.running:
                busy = len(self.running) >= (1 if mutates else MAX_SIDE_BY_SIDE)
                if not behind_change and not busy:
                    await self._consider(state, ahead=False)
                elif behind_person and call.id not in self._judged_ahead:
                    # So that the person gets all of this step's requests at once.
                    self._judged_ahead.add(call.id)
                    await self._consider(state, ahead=True)
            if state.result is None:
                behind_change |= mutates
                behind_person |= state.request is not None and state.answer is None

    async def _consider(self, state: CallState, *, ahead: bool) -> None:
        if state.request and (ahead or state.answer is None):
            return
        try:
            await self._judge(state, ahead)
        except ToolError as error:
            # Ahead of its turn a call may only fail because the calls before it have not run yet.
            if not ahead:
                await self.emit(failed(state.call, str(error)))

    async def _judge(self, state: CallState, ahead: bool) -> None:
        ctx, call = self.ctx, state.call
        invocation = Invocation(ctx, call)
        if state.started and not invocation.repeatable:
            raise ToolError(prompts.OUTCOME_UNKNOWN)
        if state.request and state.answer:
            verdict = judge_answer(ctx, state.request, state.answer, invocation.access)
        else:
            verdict = await judge_call(ctx, call.name, call.input, invocation.access)
        if isinstance(verdict.decision, Deny):
            await self.emit(failed(call, f"Permission denied. {verdict.decision.reason}".strip()))
        elif isinstance(verdict.decision, Allow):
            if not ahead:
                self.running[call.id] = asyncio.create_task(invocation.run(verdict.input, self.emit))
        else:
            try:
                preview = await invocation.preview(verdict.input)
            except ToolError:
                # Why an edit would fail says something about the file, which may be none of the model's business.
                if not ctx.agent.policy.outside(verdict.access):
                    raise
                preview = ToolReply()
            await self.emit(RequestOpened(request_for(ctx, call.id, call.name, verdict, preview.diff), preview.state))
