"""The loopback server refuses what a real provider would, or the other tests would prove little."""

import aiohttp
import pytest

USER = {"role": "user", "content": "Hi"}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "t", "input": {}}]}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]}
THOUGHT = [{"type": "thinking", "thinking": "Hm", "signature": "forged"}, {"type": "text", "text": "Hi"}]
MARKED = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}


def chat_call(arguments):
    return {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "t", "arguments": arguments}}]}


@pytest.mark.parametrize(
    ("path", "messages", "problem"),
    [
        ("messages", [USER, USE, RESULT], None),
        ("messages", [USER, USE, USER], "have results []"),
        ("messages", [USER, USE], "no results"),
        ("messages", [USER, USE, RESULT, USE, RESULT], "used twice"),
        ("messages", [USER, {"role": "assistant", "content": []}, USER], "empty"),
        ("messages", [USER, {"role": "assistant", "content": THOUGHT}, USER], "signature"),
        ("messages", [{"role": "user", "content": [MARKED] * 5}], "cache_control"),
        ("messages", [{"role": "user", "content": "\ud800"}], "surrogate"),
        ("messages", [{"role": "user", "content": "x" * 5000}], "prompt is too long"),
        ("chat/completions", [USER, chat_call("{}"), {"role": "tool", "tool_call_id": "a", "content": "ok"}], None),
        ("chat/completions", [USER, chat_call("{"), {"role": "tool", "tool_call_id": "a", "content": "ok"}], "JSON"),
        ("chat/completions", [USER, {"role": "tool", "tool_call_id": "a", "content": "ok"}], "have results ['a']"),
    ],
)
async def test_it_is_strict(path, messages, problem, serve):
    server = serve(["Hello."], api_key=None, context_window=1000)
    body = {"model": "m", "max_tokens": 9, "messages": messages}
    async with aiohttp.ClientSession() as http, http.post(f"{server.url}/v1/{path}?beta=true", json=body) as response:
        assert (response.status, (problem or "Hello.") in await response.text()) == (400 if problem else 200, True)
