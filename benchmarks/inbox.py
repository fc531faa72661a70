"""`inbox.py [RUNS]`: parks that many runs, and measures what they hold and how fast the inbox is read."""

import asyncio
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

from oarlock import Runtime, tool
from oarlock.testing import Call, ModelServer

RUNS = int(sys.argv[1]) if sys.argv[1:] else 10_000
SCRATCH = Path(__file__).resolve().parent.parent / ".cache" / "bench"


async def timed(rt, **page):
    started = time.perf_counter()
    found = await rt.pending(**page)
    assert len(found) == page.get("limit", RUNS)
    return (time.perf_counter() - started) * 1000


async def main():
    async with Runtime() as rt:
        rt.tools.register(tool(name="pay", needs_approval=True)(lambda: "paid"))

        async def park(count):
            for _ in range(count):
                assert (await (await rt.open(tools=["pay"])).prompt("Pay")).status == "waiting"

        async def held():
            await asyncio.sleep(0.2)
            return len(asyncio.all_tasks()), sum(thread.name.startswith("oarlock") for thread in threading.enumerate())

        await park(1)
        before = await held()
        await asyncio.gather(*(park((RUNS - 1 + part) // 100) for part in range(100)))
        tasks, threads = (now - then for now, then in zip(await held(), before, strict=True))
    cold = []
    for _ in range(9):
        async with Runtime() as rt:
            cold.append(await timed(rt, limit=50))
            whole = await timed(rt)
    print(f"\n| with {RUNS:,} parked runs | |\n| --- | --- |")
    print(f"| more tasks and threads than with one | {tasks} and {threads} |")
    print(f"| the first 50 of `pending`, opening the store included, ms | {median(cold):.1f} |")
    print(f"| all of `pending`, ms | {whole:.0f} |")


SCRATCH.mkdir(parents=True, exist_ok=True)
with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, ModelServer(lambda request: Call("pay")) as server:
    os.environ.clear()
    os.environ.update(server.env, HOME=str(SCRATCH / "home"), OARLOCK_HOME=folder)
    asyncio.run(main())
