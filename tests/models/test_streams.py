"""Streams as real servers send them, quirks and faults included."""

import itertools
import json
import os
from pathlib import Path

import pytest

import oarlock
from oarlock import Usage, create_agent, query, tool
from oarlock.testing import Call, Fail, Raw, Turn
from tests.runtime.test_session import add
from tests.support import collect, of

CHAT = "openai-chat:m"


@pytest.fixture(autouse=True)
def one_retry(monkeypatch):
    monkeypatch.setattr("oarlock.runners.native.step.FIRST_DELAY", 0.001)
    Path(os.environ["OARLOCK_HOME"]).mkdir()
    Path(os.environ["OARLOCK_HOME"], "config.toml").write_text("max_retries = 1")


def sse(*events):
    return b"".join(
        b"data: %s\n\n" % (event if isinstance(event, bytes) else json.dumps(event).encode()) for event in events
    )


def chat(*deltas, finish="stop", after=()):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return Raw([sse(*chunks, {"choices": [{"finish_reason": finish}]}, *after, b"[DONE]")])


def claude(*blocks, stop="end_turn"):
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 5, "output_tokens": 1}}}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    events += [{"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": n}} for n in (4, 9)]
    return Raw([sse(*events, {"type": "novelty"}, {"type": "message_stop"})])


def fragment(arguments, name=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


async def run(model=CHAT, **options):
    return await collect(query("Go", **{"model": model, "tools": [add], "store": "memory"} | options))


A, B = '{"a": 1, "b": 1}', '{"a": 2, "b": 2}'


@pytest.mark.parametrize(
    "fragments",
    [
        [fragment(A, "add", index=0, id="x"), fragment(B[:5], "add", index=0, id="y"), fragment(B[5:], index=0)],
        [fragment(A[:5], "add", id="x"), fragment(A[5:]), fragment(B, "add", id="y")],
        [fragment(A, "add", index=0), fragment("", "add", index=0, id=""), fragment(B, index=0)],
        [fragment(A[:5], "add", index=0, id="x"), fragment(B, "add", index=1, id="y"), fragment(A[5:], index=0)],
        [
            fragment(A[:5], "add", index=0, id="x"),
            fragment(A[5:], "add", index=0, id="x"),
            fragment(B, "add", index=1, id="x"),
        ],
        [fragment(json.loads(A), "add", id="x"), fragment(json.loads(B), "add", id="y")],
    ],
    ids=["all index 0", "no index", "no ids", "interleaved", "repeated id and name", "arguments as objects"],
)
async def test_two_calls_stay_two(fragments, serve):
    serve([chat(*fragments), "Done."])
    events = await run()
    assert [event.input for event in of("tool_started", events)] == [json.loads(A), json.loads(B)]
    assert events[-1].status == "success"


async def test_empty_arguments_are_an_empty_object(serve, wire_model):
    serve([Call.raw("ping", ""), "Done."])
    events = await run(wire_model, tools=[tool(name="ping")(lambda: "pong")])
    assert of("tool_result", events)[0].text == "pong"


@pytest.mark.parametrize(
    "arguments", ['{"a": ', "[1]", '{"a": NaN}', '{"a":' * 5000 + "1" + "}" * 5000], ids=lambda text: text[:9]
)
async def test_broken_arguments_never_run_and_the_history_holds_valid_json(arguments, serve, wire_model):
    server = serve([Call.raw("add", arguments), "Done."])
    events = await run(wire_model)
    assert (of("tool_started", events), of("tool_result", events)[0].is_error) == ([], True)
    assert server.requests[1].messages[1].content[0].input == {}


async def test_usage_is_the_last_value_and_never_the_sum(serve):
    usages = [{"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": n}} for n in (4, 9)]
    serve([chat({"content": "Hi"}, after=usages), claude(({"type": "text", "text": "Hi"},))])
    assert (await run())[-1].usage == (await run("anthropic:m"))[-1].usage == Usage(5, 9)


async def test_a_reply_with_no_usage_is_unpriced_and_not_free(serve):
    serve([chat({"content": "Hi"})])
    assert (await run("openai-chat:gpt-5"))[-1].cost_usd is None


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_is_shown_and_sent_back_in_its_own_field(field, serve):
    server = serve([chat({field: "Let me "}, {field: "add."}, fragment(A, "add", id="x")), "Done."])
    assert "".join(event.text for event in of("thinking_delta", await run())) == "Let me add."
    assert server.requests[1].body["messages"][2][field] == "Let me add."


async def test_openrouter_details_cost_comments_and_cache_markers(serve):
    detail = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    deltas = [{"reasoning": text, "reasoning_details": [detail | {"text": text}]} for text in ("Let me ", "add.")]
    signed = {"reasoning_details": [detail | {"signature": "sig"}]}
    usage = {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25}}
    turn = chat(*deltas, signed, fragment(A, "add", id="x"), after=[usage])
    server = serve([Raw([b": OPENROUTER PROCESSING\n\n", *turn.chunks]), chat({"content": "2"}, after=[usage])])
    events = await run("openrouter:anthropic/claude-sonnet-5.5")
    assert "".join(event.text for event in of("thinking_delta", events)) == "Let me add."
    assert events[-1].cost_usd == 0.5
    system, user, reply, result = server.requests[1].body["messages"]
    assert reply["reasoning_details"] == [detail | {"text": "Let me add.", "signature": "sig"}]
    assert all("cache_control" in entry["content"][-1] for entry in (system, user, result))


async def test_each_request_extends_the_one_before_and_marks_its_end(serve):
    server = serve([*(Turn("Adding.", "Hm.", [Call("add", a=n, b=1)]) for n in range(6)), "Done."])
    await run("claude-sonnet-5-5")
    marker = ', "cache_control": {"type": "ephemeral"}'
    texts = [json.dumps(request.body) for request in server.requests]
    assert all(text.endswith(marker + "}]}]}") for text in texts)
    bare = [text.replace(marker, "") for text in texts]
    assert all(later.startswith(earlier[:-2]) for earlier, later in itertools.pairwise(bare))


async def test_unsigned_thinking_is_never_sent_back_and_opaque_blocks_always_are(serve):
    redacted = {"type": "redacted_thinking", "data": "xyz"}
    unsigned = ({"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": "Hm"})
    server = serve([claude(unsigned, (redacted,), ({"type": "text", "text": "Hi"},)), "Done."])
    agent = create_agent()
    await agent.prompt("1")
    await agent.prompt("2")
    assert server.requests[1].body["messages"][1]["content"] == [redacted, {"type": "text", "text": "Hi"}]


async def test_a_reply_that_failed_its_schema_runs_nothing_and_is_asked_for_again(serve):
    use = {"type": "tool_use", "id": "x", "name": "add", "input": {"a": 1, "b": 1}}
    serve([claude((use,), stop="schema_enforcement_failed"), "Done."])
    events = await run("anthropic:m")
    assert (of("tool_started", events), events[-1].text) == ([], "Done.")


async def test_bytes_split_anywhere_crlf_and_split_surrogates(serve):
    (data,) = chat({"content": "a\ud83d"}, {"content": "\ude42 \udc00 \0"}).chunks
    data = 'data: {"choices":[{"delta":{"content":"é"}}]}\n\n'.encode() + data
    serve([Raw([bytes([byte]) for byte in data.replace(b"\n", b"\r\n")], delay=0.0002)])
    events = await run()
    assert "".join(event.text for event in of("text_delta", events)) == events[-1].text == "éa🙂 \ufffd \0"


@pytest.mark.parametrize("name", ["files.read", "n" * 72, "é"])
async def test_awkward_tool_names_are_mapped_and_mapped_back(name, serve, wire_model):
    server = serve([lambda request: Call(request.tool_names[0]), "Done."])
    events = await run(wire_model, tools=[tool(name=name)(lambda: "ran"), tool(name="files_read")(lambda: "wrong")])
    assert [(event.name, event.text) for event in of("tool_result", events)] == [(name, "ran")]
    assert server.refused == []


async def test_a_session_moves_between_providers(serve):
    odd = Call("add", a=1, b=1).with_id("functions.add:0" + "x" * 60)
    server = serve([Turn("Adding.", "Hm.", [odd]), "Two.", "Still two."])
    first = await create_agent(model=CHAT, tools=[add]).prompt("1+1?")
    await create_agent(resume=first.session_id, model="claude-sonnet-5-5", tools=[add]).prompt("Sure?")
    assert [message.text for message in server.requests[2].messages] == ["1+1?", "Adding.", "2", "Two.", "Sure?"]


async def test_ollama_truncating_the_prompt_is_noticed(serve, monkeypatch):
    server = serve([Turn("Hi", usage=Usage(2048, 1)), "Hi"], api_key=None)
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
    assert "truncating" in of("notice", await run("ollama:qwen3:8b", system_prompt="word " * 20_000))[0].text
    assert not of("notice", await run("ollama:qwen3:8b", system_prompt="word " * 20_000))


@pytest.mark.parametrize(
    ("turn", "code", "message", "attempts"),
    [
        (Raw([sse({"choices": [{"delta": {"content": "Hi"}}]})]), "model", "ended before its reply", 2),
        (Raw([sse(b"{oops")]), "model", "malformed", 2),
        (Raw([sse({"choices": 3})]), "model", "malformed", 2),
        (Raw([b"<html>Sign in</html>"], headers={"content-type": "text/html"}), "model", "Check the base URL", 1),
        (Raw([b""], 307, {"location": "/elsewhere"}), "model", "answered 307", 1),
        (
            Raw([b'{"error": {"code": 402, "message": "No credit"}}'], headers={"content-type": "application/json"}),
            "model",
            "Add credit",
            1,
        ),
        (Raw([b"<title>502 Bad Gateway</title>" + b"x" * 10**6], 502), "model", "502: 502 Bad Gateway.", 2),
        (Raw([b"the request exceeds the available context size"], 500), "context_full", "context size", 1),
        (Fail(500, "no", headers={"x-should-retry": "false"}), "model", "no", 1),
        (Fail(400, "again", headers={"x-should-retry": "true", "retry-after-ms": "1"}), "model", "again", 2),
        (Fail(401, "scripted-key is wrong\x1b[2J"), "auth", "[hidden] is wrong [2J. Check OPENAI_API_KEY", 1),
    ],
)
async def test_failures_are_one_clear_line(turn, code, message, attempts, serve):
    server = serve(lambda request: turn)
    error = (await run())[-1].error
    assert (error.code, len(server.requests)) == (code, attempts)
    assert message in error.message


async def test_effort_takes_each_models_own_form(serve):
    server = serve(lambda request: "Hi")
    for model in ("claude-sonnet-5-6", "claude-haiku-4-5", "openai-chat:gpt-5", "openrouter:a/b"):
        await run(model, effort="low")
    adaptive, budget, openai, openrouter = (request.body for request in server.requests)
    assert (adaptive["thinking"]["type"], adaptive["output_config"]) == ("adaptive", {"effort": "low"})
    assert (budget["thinking"]["budget_tokens"], "output_config" in budget) == (2000, False)
    assert (openai["reasoning_effort"], openrouter["reasoning"]) == ("low", {"effort": "low"})


async def test_a_prompt_of_megabytes_is_sent(serve, wire_model):
    serve([lambda request: str(len(request.messages[0].text))])
    assert (await oarlock.create_agent(model=wire_model, store="memory").prompt("x" * 3_000_000)).text == "3000000"
