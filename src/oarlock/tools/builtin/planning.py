"""The tools with which a model keeps track of its work, and turns to the person: to-dos, questions and plans."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from oarlock.protocol.requests import Answer, Question
from oarlock.tools.builtin.base import Arguments, Builtin
from oarlock.tools.contract import ToolContext, ToolReply

Text = Annotated[str, Meta(min_length=1, max_length=10_000)]


class Todo(Struct):
    content: Text
    status: Literal["pending", "in_progress", "completed"] = "pending"


class TodoArguments(Arguments):
    todos: Annotated[list[Todo], Meta(max_length=200, description="The whole list; it replaces the last one.")]


def open_todos(state: Mapping[str, Any]) -> list[str]:
    return [f"[{todo['status']}] {todo['content']}" for todo in state.get("todos", ()) if todo["status"] != "completed"]


class TodoWrite(Builtin[TodoArguments]):
    description = (
        "Keep a to-do list for work of several steps. The user sees it, and its open items outlast a summary of the "
        "conversation. Mark an item in_progress as you begin it, and completed once it is really done."
    )
    arguments = TodoArguments
    read_only = True
    local = False

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        state = msgspec.to_builtins(self.parse(input))
        return ToolReply(f"Saved: {len(open_todos(state))} open of {len(state['todos'])}.", state=state)


class Option(Struct):
    label: Text
    description: str = ""


class Asked(Struct):
    question: Text
    options: Annotated[list[Option | Text], Meta(max_length=50, description="Leave out for free text.")] = []
    multiple: Annotated[bool, Meta(description="Several may be chosen.")] = field(name="multiSelect", default=False)
    timeout_seconds: Annotated[float, Meta(gt=0, description="How long to wait; for ever by default.")] | None = None
    default: Annotated[str | list[str], Meta(description="The answer if the time runs out.")] | None = None


class QuestionArguments(Arguments):
    questions: Annotated[list[Asked], Meta(min_length=1, max_length=10)]


class AskUserQuestion(Builtin[QuestionArguments]):
    description = (
        "Ask the user, and wait. That may take hours, so ask only what you cannot find out or sensibly assume, and "
        "put all your questions in one call."
    )
    arguments = QuestionArguments
    read_only = True
    local = False

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        questions = list(map(_question, self.parse(input).questions))
        answers = ctx.ask(*questions)
        return ToolReply("\n\n".join(f"{q.text}\n{_said(a)}" for q, a in zip(questions, answers, strict=True)))


def _question(asked: Asked) -> Question:
    options = [Option(option) if isinstance(option, str) else option for option in asked.options]
    detail = "\n".join(f"{option.label}: {option.description}" for option in options if option.description)
    labels = [option.label for option in options]
    return Question(asked.question, labels, asked.multiple, detail, asked.timeout_seconds, asked.default)


def _said(answer: Answer) -> str:
    if answer.expired:
        return "Nobody answered in time." + (f" The default holds: {answer.text}" if answer.decision == "reply" else "")
    return f"Answer: {answer.text}" if answer.decision == "reply" else f"The user declined. {answer.text}".strip()


class PlanArguments(Arguments):
    plan: Annotated[str, Meta(min_length=1, max_length=200_000, description="What you will change, in Markdown.")]


class ExitPlanMode(Builtin[PlanArguments]):
    description = (
        "Put your plan to the user. If it is approved, plan mode ends and you carry it out. Do not use this when the "
        "task only calls for an answer."
    )
    arguments = PlanArguments
    read_only = True
    local = False

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        (answer,) = ctx.ask(Question("Carry out this plan?", detail=self.parse(input).plan, kind="plan"))
        if answer.allows:
            return ToolReply(f"The plan is approved, and plan mode is over for this task. {answer.text}".strip())
        return ToolReply(f"The plan was not approved, and you are still in plan mode. {answer.text}".strip())
