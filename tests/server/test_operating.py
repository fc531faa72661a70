"""Draining, the queue, the webhook, and the command line and MCP as clients."""

import asyncio
import hmac
import json
import os

import pytest
from aiohttp import web
from mcp import Client, StdioServerParameters

from oarlock import MissingCodeError, Runtime, SessionBusyError, TurnResult, UnavailableError, connect
from oarlock.testing import Call, Stall, Turn
from tests.runners.graph.test_graphs import graph, sh
from tests.support import OARLOCK, cli, collect, of, until, write

pytestmark = pytest.mark.slow


async def test_sigterm_drains_and_the_rest_resumes_on_the_next_start(start, http, server, model):
    model.play(Call("Bash", command="true"))
    (request,) = (await (await http.post("/api/runs", json={"input": "Parks"})).json())["pending"]
    await asyncio.to_thread(server.stop)
    server = await asyncio.to_thread(start, "--port", server.port, "--drain", "2", "--max-active-runs", "2")
    model.play(Stall(), Turn("Finishes in time.", delay=0.2))
    waiting = []
    for count, text in enumerate(("Stalls", "Quick"), 2):
        waiting.append(asyncio.create_task(http.post("/api/runs", json={"input": text})))
        await until(lambda count=count: len(model.requests) == count)
    async with connect(server.url) as rt:
        queued = await rt.send("summarizer", "Queued")
        following = asyncio.create_task(queued.result())
        assert await asyncio.to_thread(server.stop) == "" and len(model.requests) == 3
        stalled, quick = await asyncio.gather(*waiting)
        assert (stalled.status, (await quick.json())["text"]) == (503, "Finishes in time.")
        stalled.close()
        await asyncio.to_thread(start, "--port", server.port)
        assert (await following).text == "<Queued>"
        await (await rt.answer(request["id"], "allow")).result()
        assert [(await (await rt.attach(run.id)).result()).status for run in await rt.runs.list()] == ["success"] * 4


@pytest.mark.sqlite
async def test_runs_past_the_limit_queue_in_order_and_survive_a_kill(start, model):
    model.play(Stall())
    server = start("--max-active-runs", "1")
    async with connect(server.url) as rt:
        runs = [await rt.send("summarizer", str(number)) for number in range(5)]
        await until(lambda: model.requests)
        info = await rt.info()
        assert (info.active_runs, info.queued_runs, len(await rt.runs.list(status="queued"))) == (1, 4, 4)
        with pytest.raises(SessionBusyError, match="queued"):
            await (await rt.open(resume=runs[1].session_id)).prompt("More")
        assert (await rt.cancel(runs.pop(2).id)).status == "cancelled"
        server.stop(kill=True)
        await asyncio.to_thread(start, "--port", server.port, "--max-active-runs", "1")
        assert [(await run.result()).text for run in runs] == ["<0>", "<1>", "<3>", "<4>"]
        assert [request.messages[0].text for request in model.requests] == ["0", "0", "1", "3", "4"]
        assert [event.recovered for event in of("run_resumed", await collect(rt.events(runs[1].id)))] == [False]


async def test_a_parked_run_holds_no_place_and_a_queued_one_of_any_runner_is_kept(work):
    async def plain(ctx, emit):
        return TurnResult(text="plain")

    async with Runtime(max_active_runs=1) as rt:
        rt.runners.register("plain", plain)
        waiting = await rt.run(graph({"id": "q", "question": "?"}), "Go")
        slow = await rt.send(graph(sh("a", "until [ -e go ]; do sleep 0.02; done")), "Go")
        answered, other = await rt.answer(waiting.pending[0].id, "yes"), await rt.send({"runner": "plain"}, "Go")
        assert (await rt.info()).queued_runs == len(await rt.runs.list(status="queued")) == 2
        asyncio.get_running_loop().call_later(0.1, (work / "go").touch)
        await rt.stop()
        assert (await slow.result()).status == "success"
        with pytest.raises(UnavailableError):
            await other.result()
    async with Runtime(timers=True, max_active_runs=1) as rt:
        rt.runners.register("plain", plain)
        assert [(await (await rt.attach(run.id)).result()).text for run in (answered, other)] == ["yes", "plain"]


async def test_a_webhook_is_told_in_order_with_retries_and_after_a_restart(rt, caplog):
    got, statuses = [], [500]

    async def receive(request):
        body = await request.read()
        signature = "sha256=" + hmac.new(b"signing-secret", body, "sha256").hexdigest()
        got.append(json.loads(body) | {"signed": request.headers["x-oarlock-signature"] == signature})
        return web.Response(status=statuses.pop() if statuses else 200)

    app = web.Application()
    app.add_routes([web.post("/private-path", receive)])
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    await rt.secrets.set("HOOK", f"http://127.0.0.1:{runner.addresses[0][1]}/private-path")
    await rt.secrets.set("WEBHOOK_SECRET", "signing-secret")
    await rt.run(graph(sh("a", "true")), "Before there was a webhook")
    async with Runtime(timers=True, webhook="${secret:HOOK}"):
        waiting = await rt.run(graph({"id": "q", "question": "Where?"}), "Go")
        await until(lambda: len(got) == 2)
        await asyncio.sleep(0.2)
    await (await rt.answer(waiting.pending[0].id, "here")).result()
    async with Runtime(timers=True, webhook="${secret:HOOK}"):
        await until(lambda: got[-1]["type"] == "run.finished")
    await runner.cleanup()
    first, again, *_, last = got
    assert first == again and (first["request"]["question"], last["run"]["text"]) == ("Where?", "here")
    assert all(body["signed"] for body in got) and "(500)" in caplog.text and "private-path" not in caplog.text


def test_the_command_line_calls_a_server(start, model, work, tmp_path, monkeypatch):
    server = start(env={"OARLOCK_STORE": f"sqlite:///{tmp_path}/servers.db"})
    for name in model.env:
        monkeypatch.delenv(name)
    write(work, {"notes.md": "The minutes.", "poet.yaml": "tools: [Bash]"})
    assert cli("agents", "add", "poet.yaml", "--url", server.url).returncode == 0
    monkeypatch.setenv("OARLOCK_URL", server.url)
    model.play(Call("Bash", command="touch made"), "Done.")
    assert cli("poet", "Go", "-f", "notes.md").returncode == 3 and "The minutes." in str(model.requests[0].body)
    (request,) = json.loads(cli("pending", "--json").stdout)["items"]
    assert cli("answer", request["id"], "allow").stdout == "Done.\n" and (work / "made").exists()
    assert cli("run", "--continue", "More").stdout == "<More>\n"
    assert "[Bash] touch made" in cli("logs", request["run_id"]).stdout and "poet" in cli("cost").stdout
    assert cli("runs", "show", "run_unknown").returncode == 1 and not (tmp_path / "data/oarlock.db").exists()
    server.stop()
    assert "Cannot reach" in cli("pending").stderr and cli("pending", "--store", "memory").returncode == 0


async def test_saved_agents_are_mcp_tools(rt, model):
    model.play("A summary.", Call("Bash", command="true"), "Ran.")
    program = StdioServerParameters(command=OARLOCK, args=["mcp", "summarizer", "coder"], env=dict(os.environ))
    async with Client(program) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["summarizer", "coder", "_result"]

        async def call(name, **arguments):
            result = await client.call_tool(name, arguments)
            return result.is_error, result.content[0].text

        assert await call("summarizer", input="Text") == (False, "A summary.")
        assert (await call("researcher", input="x"))[0] and (await call("coder"))[0]
        waits = await call("coder", input="Go")
        (request,) = await rt.pending()
        assert request.id in waits[1] and await call("_result", run_id=request.run_id) == waits
        await rt.answer(request.id, "allow")
        assert await call("_result", run_id=request.run_id) == (False, "Ran.")


async def test_a_client_that_waits_brings_the_literal_values_again_after_a_restart(start, model):
    model.play(Stall(), Call("Bash", command="echo $A"))
    server = start("--drain", "0")
    async with connect(server.url) as rt:
        run = await rt.send("coder", "Go", env={"A": "literal"}, allowed_tools=["Bash"])
        await until(lambda: model.requests)
        await asyncio.to_thread(server.stop)
        await asyncio.to_thread(start, "--port", server.port)
        with pytest.raises(MissingCodeError, match="env"):
            await (await rt.attach(run.id)).result()
        assert (await run.result()).text == "<literal\n>"


async def test_an_answer_during_the_drain_is_kept(rt):
    waiting = await rt.run(graph({"id": "q", "question": "?"}), "Go")
    await rt.stop()
    run = await rt.answer(waiting.pending[0].id, "yes")
    async with Runtime() as other:
        assert (await (await other.resume(run.id)).result()).text == "yes"
