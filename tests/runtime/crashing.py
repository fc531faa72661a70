"""`crashing.py FOLDER POINT...`: for each point, a run is killed there with SIGKILL, and finished by new processes.

A point is `before:N` or `after:N`, for the commit that holds event N, or `inside:NAME`, for a tool that has just had
its effect. The processes are forks of this one, which spares each of them the imports.
"""

import asyncio
import os
import signal
import sqlite3
import sys
from pathlib import Path

import aiohttp  # noqa: F401

import oarlock.permissions.lines  # noqa: F401
from oarlock import Runtime, tool


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def trap_commits(when, number):
    class Trapped(sqlite3.Connection):
        def __exit__(self, *exc):
            reached = (self.execute("SELECT max(seq) FROM events").fetchone()[0] or 0) >= number
            if reached and when == "before":
                die()
            super().__exit__(*exc)
            if reached:
                die()

    connect = sqlite3.connect
    sqlite3.connect = lambda *args, **kwargs: connect(*args, **kwargs, factory=Trapped)


async def work(fatal):
    def act(name: str) -> str:
        with open("effects", "a") as file:
            file.write(f"{name}\n")
        if name == fatal:
            die()
        return f"Did {name}."

    async with Runtime("sqlite:///log.db") as rt:
        rt.tools.register(tool(name="look", read_only=True)(act))
        rt.tools.register(tool(name="change")(act))
        while not (sessions := await rt.sessions.list()) or sessions[0].status != "success":
            if not sessions:
                await (await rt.open(tools=["look", "change", "Agent", "Bash"])).prompt("Go")
            elif sessions[0].status == "waiting" and (requests := await rt.pending()):
                await (await rt.answer(requests[0].id, "allow")).result()
            else:
                await (await rt.resume(sessions[0].id)).result()


def in_a_new_process(point):
    if (pid := os.fork()) == 0:
        when, _, where = point.partition(":")
        if when in ("before", "after"):
            trap_commits(when, int(where))
        asyncio.run(work(where if when == "inside" else None))
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


for point in sys.argv[2:]:
    (folder := Path(sys.argv[1], point)).mkdir()
    os.chdir(folder)
    assert in_a_new_process(point) == (0 if point == "never" else -signal.SIGKILL), point
    with sqlite3.connect("log.db") as db:
        Path("survived").write_text(str(db.execute("SELECT count(*) FROM events").fetchone()[0]))
    db.close()
    assert in_a_new_process("never") == 0, point
