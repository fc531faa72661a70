"""Runs that are left to another runtime."""

import asyncio

import pytest

from oarlock import ConfigError, MissingCodeError, Runtime
from oarlock.testing import Call
from tests.support import cli, collect, of


async def test_a_detached_run_and_those_behind_it_wait_for_a_runtime_with_timers(serve):
    server = serve(lambda request: f"<{request.messages[-1].text}>")
    id = (await asyncio.to_thread(cli, "summarizer", "One", "--detach")).stdout.strip()
    async with Runtime(detach=True) as sender:
        run = await sender.runs.get(id)
        behind = await (await sender.open(resume=run.session_id)).send("Two")
        dropped = await sender.send("summarizer", "Never")
        assert (await sender.cancel(dropped.id)).status == "cancelled"
        assert run.status == "queued" and server.requests == []
        async with Runtime(timers=True):
            assert (await behind.result()).text == "<Two>" and (await sender.runs.get(id)).text == "<One>"
    assert len(server.requests) == 2


async def test_its_guards_go_with_it_by_name_and_its_prompt_has_been_through_them(serve, work):
    serve([Call("Bash", command="touch made"), "Stopped."])
    hooks = {"PreToolUse": lambda hook: False, "UserPromptSubmit": lambda hook: hook.prompt != "Bad" and None}
    async with Runtime(detach=True) as sender, Runtime(worker=True) as worker:
        assert (await (await sender.send({}, "Bad", hooks=hooks)).result()).status == "refused"
        run = await sender.send({}, "Go", hooks=hooks, allowed_tools=["Bash"])
        with pytest.raises(MissingCodeError, match="hooks"):
            await worker.resume(run.id)
        with pytest.raises(ConfigError, match="`hooks` would have no effect"):
            await sender.resume(run.id, hooks=hooks)
        worker.provide(hooks=hooks)
        assert of("tool_result", await collect(run.events()))[0].is_error and not (work / "made").exists()
