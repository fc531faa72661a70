"""`inbox.py [RUNS]`: parks that many runs, and counts what they hold."""

import asyncio
import sys
import threading

from rig import SCRATCH, only, scratch, table

from oarlock import Runtime, tool
from oarlock.testing import Call, ModelServer

RUNS = int(sys.argv[1]) if sys.argv[1:] else 10_000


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
        assert len(await rt.pending()) == RUNS
    table([f"with {RUNS:,} parked runs", ""], [["more tasks and threads than with one", f"{tasks} and {threads}"]])


with scratch() as folder, ModelServer(lambda request: Call("pay")) as server:
    only(server.env | {"HOME": SCRATCH / "home", "OARLOCK_HOME": folder})
    asyncio.run(main())
