"""`streams.py [RUNS]`: that many runs stream at once through `oarlock serve`, with a subscriber each.

The model holds every run after its first word until all have begun. One more subscriber never reads a long session.
"""

import asyncio
import json
import os
import re
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from rig import SCRATCH, only, scratch
from server import block, event

from oarlock import connect, encode_event

RUNS = int(sys.argv[1]) if sys.argv[1:] else 1000
WORDS, PAUSE = 20, 0.1
MAX_MIB = 400


class Model:
    def __init__(self):
        self.begun, self.all_begun = 0, asyncio.Event()

    async def reply(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        body = json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1])))
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n")
        writer.write(event("message_start", message={"usage": {"input_tokens": 10, "output_tokens": 1}}))
        if "long" in str(body["messages"][-1]):
            writer.writelines(
                block(0, {"type": "text", "text": ""}, [{"type": "text_delta", "text": "x" * 1000}] * 500)
            )
        else:
            writer.write(event("content_block_start", index=0, content_block={"type": "text", "text": ""}))
            self.begun += 1
            if self.begun == RUNS:
                self.all_begun.set()
            for _ in range(WORDS):
                writer.write(event("content_block_delta", index=0, delta={"type": "text_delta", "text": "word "}))
                await self.all_begun.wait()
                await asyncio.sleep(PAUSE)
            writer.write(event("content_block_stop", index=0))
        writer.write(event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": WORDS}))
        writer.write(event("message_stop") + b"0\r\n\r\n")
        writer.close()


async def measure(url, process):
    async with connect(url) as rt:
        ignored = await rt.open(agent="summarizer")
        idle = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
        token = Path(os.environ["OARLOCK_HOME"], "token").read_text().strip()
        headers = f"host: localhost\r\nauthorization: Bearer {token}"
        idle.sendall(f"GET /api/sessions/{ignored.id}/events HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        for _ in range(20):
            await ignored.prompt("long")
            await ignored.rewind()

        async def one():
            run = await rt.send("summarizer", "Go")
            return run.id, [event async for event in rt.events(run.id, follow=True)]

        cpu, started = sum(process.cpu_times()[:2]), time.perf_counter()
        streams = await asyncio.gather(*(one() for _ in range(RUNS)))
        cpu, seconds = sum(process.cpu_times()[:2]) - cpu, time.perf_counter() - started
        wrong = 0
        for id, live in streams:
            replay = [encode_event(event) async for event in rt.events(id)]
            said = "".join(event.text for event in live if event.type == "text_delta")
            wrong += list(map(encode_event, live)) != replay or said != "word " * WORDS or live[-1].status != "success"
        unread = sum([len(encode_event(event)) async for event in rt.events(ignored.id)])
        idle.close()
    return sum(len(live) for _, live in streams), wrong, unread, seconds, cpu


async def main():
    async with await asyncio.start_server(Model().reply, "127.0.0.1", 0, backlog=2048) as model:
        os.environ["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{model.sockets[0].getsockname()[1]}"
        command = [sys.executable, "-m", "oarlock", "serve", "--port", "0", "--max-active-runs", str(RUNS)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = re.search(r"http://\S+", server.stderr.readline())[0]
                events, wrong, unread, seconds, cpu = await measure(url, psutil.Process(server.pid))
            finally:
                server.terminate()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    print(f"\n| {RUNS:,} streaming runs at once, over HTTP | |\n| --- | --- |")
    print(f"| events received, and streams that differ from their replay | {events:,} and {wrong} |")
    print(f"| the server's peak memory, MiB, with {unread / 1e6:.0f} MB unread by one subscriber | {peak:.0f} |")
    print(f"| until all have ended, s; of that the server's CPU | {seconds:.1f}; {cpu:.1f} |")
    assert not wrong and peak < MAX_MIB


resource.setrlimit(resource.RLIMIT_NOFILE, (8 * RUNS + 100, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
with scratch() as folder:
    only({"HOME": SCRATCH / "home", "OARLOCK_HOME": folder, "ANTHROPIC_API_KEY": "unused"})
    asyncio.run(main())
