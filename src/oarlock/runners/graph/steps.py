"""The nodes that need no model: a tool, a command or a question. Each is a child run with a small runner."""

import dataclasses
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from oarlock.permissions.decisions import Deny
from oarlock.protocol.codec import well_formed
from oarlock.protocol.content import ToolCallBlock, ToolResultBlock
from oarlock.protocol.errors import GraphError
from oarlock.protocol.events import AssistantMessage, RequestOpened
from oarlock.protocol.graph import Node
from oarlock.protocol.ids import new_id
from oarlock.protocol.requests import Question
from oarlock.protocol.spec import AgentSpec, Permissions
from oarlock.runners.contract import Capabilities, Emit, Errand, RunContext, TurnResult
from oarlock.runners.gate import denial_text
from oarlock.runners.graph import gates
from oarlock.runners.graph.templates import MAX_CHARS, as_text
from oarlock.runners.native.calls import settle_calls
from oarlock.runners.native.invocation import clipped
from oarlock.runners.questions import request_to_ask
from oarlock.tools.builtin.bash import Bash, BashArguments
from oarlock.tools.builtin.shell import HEAD_CHARS, Output, run_bash
from oarlock.tools.contract import ToolContext, ToolReply
from oarlock.tools.threads import Stop

COMMAND_SECONDS = 600.0
#: Of a failing command's output, for the producer and for errors.
FEEDBACK_CHARS = 20_000

State = Mapping[str, Any]
_CAN = Capabilities(
    options=("tools", "env", "sandbox", "memory"),
    permissions=True,
    runs_tools=True,
    durable=True,
    free=True,
    idle_timeout=None,
)


def errand_for(node: Node, input: Any, question: str) -> Errand:
    gate, text = node.gate, as_text(input)
    if node.agent:
        schema, text = (gates.schema_for(gate), text + gates.instructions(gate)) if gate else (None, text)
        return Errand(node.agent, text, node.id, output_schema=schema)
    if command := node.command or (gate and gate.command):
        # Its author has allowed it by writing it. Rules and hooks still see it as the Bash call that it is.
        spec = AgentSpec(permissions=Permissions(allow=("Bash",)))
        shell = _Command(text, node.timeout or COMMAND_SECONDS, idempotent=bool(gate))
        runner = _calling("Bash", {"command": command}, _of_check if gate else _of_command, local=True)
        return Errand(spec, command, node.id, code={"runner": runner, "tools": (shell,)})
    if node.tool:
        mcp = ("mcp_servers",) if node.tool.startswith("mcp__") else ()
        runner = _calling(node.tool, input or {}, _of_server if mcp else _of_tool, options=(*_CAN.options, *mcp))
        return Errand(AgentSpec(tools=(node.tool,)), f"{node.tool} {text}", node.id, code={"runner": runner})
    asked = Question(
        question, node.options, node.multiple, text, node.timeout, node.default, "approval" if gate else "question"
    )
    return Errand(AgentSpec(tools=()), question, node.id, code={"runner": _asking(asked)})


class _Command(Bash):
    def __init__(self, input: str, seconds: float, *, idempotent: bool) -> None:
        super().__init__()
        self.spec = msgspec.structs.replace(self.spec, name="Bash")
        self._input, self._seconds, self.idempotent = input, seconds, idempotent

    def work(self, args: BashArguments, ctx: ToolContext, stop: Stop) -> ToolReply:
        output = Output(ctx.write, head=HEAD_CHARS if self.idempotent else MAX_CHARS)
        with tempfile.TemporaryFile() as stdin:
            stdin.write(self._input.encode())
            stdin.seek(0)
            code = run_bash(args.command, str(ctx.cwd), ctx, stdin, self._seconds, output.add, stop)
        ending = f"Timed out after {self._seconds:g} s" if code is None else f"Exit code {code}"
        text = well_formed(output.finish()).removesuffix("\n")
        return ToolReply(
            text if code == 0 else f"{text}\n[{ending}]".lstrip("\n"), is_error=code != 0, state={"ran": 1}
        )


def _calling(name: str, input: dict[str, Any], read: Callable[[ToolResultBlock, State], TurnResult], **can: Any) -> Any:
    async def step(ctx: RunContext, emit: Emit) -> TurnResult:
        log = ctx.transcript
        ctx.agent = dataclasses.replace(ctx.agent, whole_results=True)
        if not log.call_ids:
            await emit(AssistantMessage((ToolCallBlock(new_id("call"), name, input),), "tool_use", cost_usd=0.0))
        if log.calls and not await settle_calls(ctx, emit, {}):
            return TurnResult("waiting")
        (result,) = (block for message in log.messages for block in message.content if block.type == "tool_result")
        if result.is_error and result.text.startswith(denial_text(Deny())) and "ran" not in log.tool_state:
            return TurnResult("refused", result.text)
        return read(result, log.tool_state)

    vars(step)["capabilities"] = msgspec.structs.replace(_CAN, **can)
    return step


def _of_command(result: ToolResultBlock, state: State) -> TurnResult:
    if result.is_error:
        raise GraphError(clipped(result.text, FEEDBACK_CHARS))
    return TurnResult(text=result.text)


def _of_tool(result: ToolResultBlock, state: State, kind: Any = None) -> TurnResult:
    turn = _of_command(result, state)
    with suppress(ValueError, RecursionError):
        if kind or "is_json" in state:
            return msgspec.structs.replace(turn, output=msgspec.json.decode(result.text, type=kind or Any))
    return turn


def _of_server(result: ToolResultBlock, state: State) -> TurnResult:
    """MCP gives data as text."""
    return _of_tool(result, state, dict | list)


def _of_check(result: ToolResultBlock, state: State) -> TurnResult:
    """A command that could not start has said nothing about the work."""
    return _ruled(not result.is_error, result.text) if "ran" in state else _of_command(result, state)


def _ruled(passed: bool, feedback: str) -> TurnResult:
    feedback = clipped(feedback, FEEDBACK_CHARS)
    return TurnResult(text=feedback, output={"passed": passed, "feedback": feedback})


def _asking(question: Question) -> Any:
    async def step(ctx: RunContext, emit: Emit) -> TurnResult:
        run = ctx.transcript.run
        if not run.requests:
            await emit(RequestOpened(request_to_ask(ctx, question)))
        if (answer := run.answers.get(run.requests[0].id)) is None:
            return TurnResult("waiting")
        if question.kind == "approval":
            return _ruled(answer.allows, "Nobody answered in time." if answer.expired else answer.text)
        if answer.decision == "deny":
            raise GraphError(
                "Nobody answered in time." if answer.expired else f"It was declined. {answer.text}".strip()
            )
        return TurnResult(text=answer.text, output=list(answer.choices) if question.multiple else None)

    vars(step)["capabilities"] = _CAN
    return step
