"""Servers and workers that share one database."""

import asyncio
import json

import pytest

from oarlock import ConfigError, Runtime, Usage, connect, encode_event, tool
from oarlock.testing import Call, Stall, Turn
from tests.postgres import sql
from tests.support import cli, collect, of, results_sent, until

pytestmark = pytest.mark.slow

ASK = Call("AskUserQuestion", questions=[{"question": "Where?"}])
JOBS = "SELECT args->>'session' FROM procrastinate_jobs WHERE status = 'todo'"


async def test_a_run_is_started_through_one_server_and_streamed_answered_and_cancelled_through_another(
    start, model, worker, store
):
    one, two = start("--no-worker"), start("--no-worker")
    model.play(ASK, "Deployed.", Stall("Half"))
    async with connect(one.url) as first, connect(two.url) as second:
        run = await first.send({"tools": ["AskUserQuestion"]}, "Deploy")
        assert (await second.runs.get(run.id)).status == "queued" and sql(store, JOBS) == [(run.session_id,)]
        streamed = asyncio.create_task(collect(second.events(run.id, follow=True)))
        hand = worker("w", "--max-active-runs", "1")
        (request,) = (await run.result()).pending
        hand.terminate()
        assert await asyncio.to_thread(hand.wait) == 0 and sql(store, JOBS) == []
        continued = await second.answer(request.id, "staging")
        assert continued.blocked is None and sql(store, JOBS) == [(run.session_id,)]
        worker("w", "--max-active-runs", "1")
        assert (await continued.result()).text == "Deployed."
        assert list(map(encode_event, await streamed)) == [encode_event(event) async for event in first.events(run.id)]

        stalled, behind = await first.send("summarizer", "Go"), await first.send("summarizer", "Next")
        await until(lambda: len(model.requests) == 3)
        assert (await second.runs.get(behind.id)).status == "queued"
        assert (await second.cancel(stalled.id)).status == "cancelled" and (await behind.result()).text == "<Next>"
        with pytest.raises(ConfigError, match="Name a stored secret"):
            await first.send({}, "Go", env={"TOKEN": "literal"})
        assert (await first.info()).active_runs == 0


async def test_one_slot_is_enough_for_a_deep_graph_and_for_many_parked_runs(model, worker):
    worker("w", "--max-active-runs", "1")
    async with Runtime(detach=True) as rt:
        await rt.agents.save({"name": "level0", "graph": {"nodes": [{"id": "ask", "question": "Go on?"}]}})
        for level in range(1, 5):
            nodes = [{"id": "below", "agent": f"level{level - 1}"}, {"id": "say", "agent": "summarizer"}]
            await rt.agents.save(
                {"name": f"level{level}", "graph": {"nodes": nodes, "edges": [{"from": "below", "to": "say"}]}}
            )
        parked = [await (await rt.send("level4", "Go")).result() for _ in range(3)]
        for result in parked:
            assert (await (await rt.answer(result.pending[0].id, "yes")).result()).text == "<<<<yes>>>>"


async def test_a_detached_run_goes_to_the_worker_that_has_its_tool(model, worker, work):
    model.play(Call("clock"))
    async with Runtime() as rt:
        rt.tools.register(clock := tool(lambda: "noon", name="clock"))
        await rt.agents.save({"name": "timekeeper", "tools": ["clock"]})
    worker("bare")
    done = await asyncio.to_thread(cli, "timekeeper", "When?", "--detach", "--json")
    await until(lambda: (work / "bare.log").exists() and "tools (clock)" in (work / "bare.log").read_text())
    async with Runtime(worker=True) as rt:
        rt.tools.register(clock)
        assert (await collect(rt.events(json.loads(done.stdout)["run_id"], follow=True)))[-1].text == "<noon>"


async def test_a_run_that_works_on_files_waits_for_its_host_and_says_so(model, worker, start, work, store):
    model.play("Anywhere.", Call("Bash", command="echo $OARLOCK_STORE $DATABASE_URL $PGPASSWORD."))
    worker("other")
    id = cli("run", "Go", "--detach", env={"OARLOCK_HOST": "mine"}).stdout.strip()
    async with connect(start(env={"OARLOCK_HOST": "web"}).url) as rt:
        assert (await rt.run("summarizer", "Anywhere")).text == "Anywhere."
        assert (await rt.runs.get(id)).awaited_host == "mine" and "waits for the host mine" in cli("runs").stdout
        worker("mine", env={"PGPASSWORD": "short", "DATABASE_URL": store.partition("?")[0]})
        waiting = await (await rt.attach(id, after=0)).result()
        assert (await rt.runs.get(id)).awaited_host is None
        assert (await (await rt.answer(waiting.pending[0].id, "allow")).result()).status == "success"
        assert results_sent(model.requests[-1])[0].text.strip() == "."
        assert (await (await rt.open(resume=waiting.session_id)).prompt("More")).text == "<More>"
    assert id in (work / "mine.log").read_text() and id not in (work / "other.log").read_text()


async def test_schedules_fire_once_and_a_cap_counts_what_all_workers_spend(serve, worker):
    server = serve(lambda request: Turn("Spent.", usage=Usage(1_000_000, 0)))
    for host in "ab":
        worker(host)
    async with Runtime(detach=True) as rt:
        await rt.agents.save({"name": "spender", "tools": [], "max_daily_usd": 5})
        await rt.schedules.create("often", agent="spender", cron="* * * * * *", input="Go")
        async for change in rt.changes():
            if change.status == "max_budget":
                break
        await rt.schedules.pause("often")
        runs = await rt.runs.list(status="success")
        assert len(runs) == len(server.requests) == -(-5 // runs[0].cost_usd) > 1
        assert not [
            event for run in runs for event in of("run_resumed", await collect(rt.events(run.id))) if event.recovered
        ]
