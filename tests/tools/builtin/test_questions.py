"""AskUserQuestion, and questions from the caller's own tools."""

import pytest

from oarlock import Answer, ConfigError, Question, Runtime, ToolContext, create_agent, tool
from oarlock.testing import Call, ScriptedModel
from tests.support import played, result_of, results_sent

QUESTIONS = [
    {"question": "Name?"},
    {"question": "Where?", "options": [{"label": "Staging", "description": "Safe."}, "Prod"]},
    {"question": "Which?", "options": ["a", "b", "c"], "multiSelect": True},
    {"question": "Why?"},
]


async def test_free_text_one_choice_and_several_are_answered_from_other_runtimes(serve):
    server = serve([Call("AskUserQuestion", questions=QUESTIONS), "Thanks."])
    name, where, which, why = (await create_agent().prompt("Go")).pending
    assert (where.kind, where.options, where.detail) == ("question", ("Staging", "Prod"), "Staging: Safe.")
    async with Runtime() as rt:
        for request, said in (
            (where, "Moon"),
            (where, ["Staging", "Prod"]),
            (which, ["a", "z"]),
            (name, " "),
            (name, True),
        ):
            with pytest.raises(ConfigError, match="Answer with"):
                await rt.answer(request.id, said)
    for request, said in ((which, ["c", "a"]), (name, "allow"), (why, Answer("deny", "Private.")), (where, "staging")):
        async with Runtime() as rt:
            result = await (await rt.answer(request.id, said)).result()
        assert result.status == ("success" if request is where else "waiting")
    assert results_sent(server.requests[1])[0].text == (
        "Name?\nAnswer: allow\n\nWhere?\nAnswer: Staging\n\nWhich?\nAnswer: c, a\n\nWhy?\nThe user declined. Private."
    )


def interview(ctx: ToolContext) -> str:
    (city,) = ctx.ask(Question("City?"))
    (street,) = ctx.ask(Question(f"Street in {city.text}?"))
    return f"{street.text}, {city.text}"


async def test_a_tool_that_may_run_again_can_ask_one_thing_after_another():
    model = ScriptedModel([Call("interview"), lambda request: request.messages[-1].text])
    agent = create_agent(model=model, tools=[tool(read_only=True)(interview)])
    result = await agent.prompt("Go")
    for question, said in (("City?", "Oslo"), ("Street in Oslo?", "Storgata")):
        assert [request.question for request in result.pending] == [question]
        result = await (await agent.answer(result.pending[0].id, said)).result()
    assert result.text == "Storgata, Oslo"
    assert "would run twice" in (await result_of(Call("interview"), tools=[interview])).text


async def test_with_nobody_to_ask_the_tool_is_not_offered():
    _, model = await played(["Done."], permission_mode="dontAsk")
    assert "AskUserQuestion" not in [spec.name for spec in model.requests[0].tools]


async def test_a_default_must_be_among_the_options():
    call = Call("AskUserQuestion", questions=[{"question": "?", "options": ["a"], "default": "b"}])
    assert "does not answer the question" in (await result_of(call)).text
