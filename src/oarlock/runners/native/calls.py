"""Settling one reply's tool calls: in which order they are judged, and when each may start."""

import asyncio
from collections.abc import Iterable

from oarlock.permissions.decisions import Allow, Deny, Halt
from oarlock.permissions.policy import Call
from oarlock.protocol.content import Block
from oarlock.protocol.errors import ToolError
from oarlock.protocol.events import RequestOpened
from oarlock.protocol.fold import CallState
from oarlock.runners.contract import Emit, RunContext
from oarlock.runners.gate import Verdict, denial_text, has_callbacks, judge_answer, judge_call, policy_of, request_for
from oarlock.runners.native import prompts
from oarlock.runners.native.invocation import Invocation, failed, halting, offered

MAX_SIDE_BY_SIDE = 32
#: The calls whose starts were committed just now, and not by a process that died.
Begun = dict[str, tuple[Invocation, Verdict]]


async def early_starts(ctx: RunContext, content: Iterable[Block]) -> Begun:
    """The leading calls that the rules alone let run. Their starts share the reply's commit."""
    begun: Begun = {}
    for call in () if has_callbacks(ctx.agent) else (block for block in content if block.type == "tool_call"):
        try:
            invocation = Invocation(ctx, call)
            verdict = await judge_call(ctx, call.id, call.name, call.input, invocation.access)
        except ToolError:
            break
        if not isinstance(verdict.decision, Allow) or (begun and not invocation.tool.read_only):
            break
        begun[call.id] = invocation, verdict
        if not invocation.tool.read_only or len(begun) == MAX_SIDE_BY_SIDE:
            break
    return begun


async def settle_calls(ctx: RunContext, emit: Emit, begun: Begun) -> bool:
    """Give each call its result. False means that the rest wait for a person, and that nothing is running."""
    log, step = ctx.transcript, _Step(ctx, emit)
    try:
        await step.launch(begun)
        while log.calls:
            seen = ctx.root.seq
            await step.advance()
            if ctx.root.seq == seen:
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
        #: By call: how many answers there were for it when it was last run. It has parked if it has no result.
        self._ran_with: dict[str, int] = {}

    async def launch(self, begun: Begun) -> None:
        calls = self.ctx.transcript.calls
        for call_id, (invocation, verdict) in begun.items():
            self._ran_with[call_id] = self._answers_for(calls[call_id])
            task = self.running[call_id] = asyncio.create_task(invocation.run(verdict, calls[call_id], self.emit))
            if len(calls) == 1:  # The usual step: there is nothing else to look after.
                await asyncio.shield(task)
                del self.running[call_id]

    async def advance(self) -> None:
        """Start what can start. A call waits for the mutating calls before it; a mutating one, for all that run."""
        behind_change = behind_person = behind_parked = False
        tools, log = offered(self.ctx), self.ctx.transcript
        for state in list(log.calls.values()):
            call = state.call
            mutates = not (call.name in tools and tools[call.name].read_only)
            if state.result is None and call.id not in self.running:
                busy = len(self.running) + (mutates and behind_parked) >= (1 if mutates else MAX_SIDE_BY_SIDE)
                if self._ran_with.get(call.id) == self._answers_for(state):
                    behind_parked = True
                elif state.started is not None or not (behind_change or busy):
                    await self._consider(state, ahead=False)
                elif behind_person and call.id not in self._judged_ahead:
                    # So that the person gets all of this step's requests at once.
                    self._judged_ahead.add(call.id)
                    await self._consider(state, ahead=True)
            if state.result is None:
                behind_change |= mutates
                behind_person |= state.request is not None and state.request.id not in log.run.answers

    def _answers_for(self, state: CallState) -> int:
        log = self.ctx.transcript
        child = log.children.get(state.call.id)
        return sum(request.id in log.run.answers for request in state.questions) + len(
            child.run.answers if child else ()
        )

    async def _consider(self, state: CallState, *, ahead: bool) -> None:
        if state.request and (ahead or state.request.id not in self.ctx.transcript.run.answers):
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
        if state.started is not None:
            if not invocation.repeatable:
                raise ToolError(prompts.OUTCOME_UNKNOWN)
            access = invocation.access(state.started)
            denial = policy_of(ctx).forbids(Call(call.name, state.started, access))
            verdict = Verdict(denial or Allow(), state.started, access)
        elif state.request:
            verdict = judge_answer(ctx, state.request, ctx.transcript.run.answers[state.request.id], invocation.access)
        else:
            verdict = await judge_call(ctx, call.id, call.name, call.input, invocation.access)
        if isinstance(verdict.decision, Deny):
            if not (ahead and policy_of(ctx).mode == "plan"):  # A plan before it may yet be approved.
                state_after = halting(ctx) if isinstance(verdict.decision, Halt) else None
                await self.emit(failed(call, denial_text(verdict.decision), state_after))
        elif isinstance(verdict.decision, Allow):
            if not ahead:
                await self.launch({call.id: (invocation, verdict)})
        else:
            preview = await invocation.preview(verdict)
            await self.emit(RequestOpened(request_for(ctx, call.id, call.name, verdict, preview.diff), preview.state))
