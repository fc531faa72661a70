"""`workers.py [RUNS]`: steps a second on PostgreSQL with one worker and with two, on runs that were queued first."""

import asyncio
import statistics
import subprocess
import sys
from contextlib import ExitStack

import psutil
from rig import ROOT, model_server, only, scratch

sys.path.insert(0, str(ROOT))

from oarlock import Runtime
from tests.postgres import postgres_server

RUNS = int(sys.argv[1]) if sys.argv[1:] else 150
STEPS, SAMPLES = 10, 3
TOOL = 'from oarlock import tool\n\n@tool(read_only=True)\nasync def lookup(n: int) -> str:\n    return "x" * 2000\n'


async def sample(store, workers):
    async with Runtime(store, detach=True) as rt:
        await rt.agents.save({"name": "stepper", "tools": ["lookup"], "system_prompt": "Go."})
        for _ in range(RUNS):
            await rt.send("stepper", f"steps={STEPS}")
        changes, began, ended, cpu = rt.changes(after=(await rt.info()).last_change), None, 0, None
        with ExitStack() as stack:
            command, processes = [sys.executable, "-m", "oarlock", "worker", "--store", store], []
            for _ in range(workers):
                process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
                stack.callback(process.terminate)
                processes.append(psutil.Process(process.pid))
            async for change in changes:
                used = sum(sum(process.cpu_times()[:2]) for process in processes)
                began, cpu = began or change.ts, cpu or used
                assert change.status in ("running", "success"), change
                if (ended := ended + (change.status == "success")) == RUNS:
                    break
        assert (await rt.cost()).total.calls == RUNS * STEPS
    return RUNS * STEPS / (change.ts - began), 1000 * (used - cpu) / RUNS / STEPS


async def main(postgres):
    samples = [[await sample(postgres.new_store(), workers) for workers in (1, 2)] for _ in range(SAMPLES)]
    print(f"\n| {RUNS} queued runs of {STEPS} steps, on PostgreSQL | steps a second | workers' CPU per step, ms |")
    print("| --- | --- | --- |")
    for name, results in zip(("one worker", "two workers"), zip(*samples, strict=True), strict=True):
        rate, cpu = map(statistics.median, zip(*results, strict=True))
        print(f"| {name} | {rate:.0f} | {cpu:.1f} |")


with scratch() as home, postgres_server(settings="") as postgres, model_server() as env:
    (home / "tools").mkdir()
    (home / "tools" / "lookup.py").write_text(TOOL)
    only(env | {"OARLOCK_HOME": home})
    asyncio.run(main(postgres))
