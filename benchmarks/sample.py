"""One sample, in a fresh process: `sample.py CLIENT RUNS STEPS URL` prints its measurements as JSON."""

import asyncio
import json
import os
import resource
import sys
import time

CLIENT, RUNS, STEPS, URL = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
MODEL = "claude-sonnet-5-5"
RECORD = ('a "quoted" line of plain text in a tool result\n' * 50)[:2048]
calls = []


async def lookup(n: int) -> str:
    """Look up a record."""
    calls.append(n)
    return RECORD


def floor(commit=None):
    """The least that a client can do: aiohttp and msgspec, with no log, checks, retries or cost."""
    import aiohttp
    from msgspec.json import decode, encode

    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    tools = [{"name": "lookup", "input_schema": {"type": "object", "properties": {"n": {"type": "integer"}}}}]
    opening = encode({"model": MODEL, "max_tokens": 1024, "stream": True, "tools": tools})[:-1] + b',"messages":['

    async def step(history):
        text, arguments, call, rest = "", "", None, b""
        async with http.post(f"{URL}/v1/messages", data=opening + b",".join(history) + b"]}") as response:
            async for data in response.content.iter_any():
                *frames, rest = (rest + data).split(b"\n\n")
                for event in (decode(frame.partition(b"data: ")[2]) for frame in frames):
                    if event["type"] == "content_block_delta":
                        text += event["delta"].get("text", "")
                        arguments += event["delta"].get("partial_json", "")
                    elif event["type"] == "content_block_start" and event["index"]:
                        call = event["content_block"]
        return text, call and call | {"input": decode(arguments)}

    async def run(prompt):
        history, streamed = [encode({"role": "user", "content": prompt})], 0
        while True:
            text, call = await step(history)
            streamed += len(text)
            if call is None:
                return streamed
            if commit:
                await commit(text)
                await commit(RECORD)
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": await lookup(**call["input"])}
            history.append(encode({"role": "assistant", "content": [{"type": "text", "text": text}, call]}))
            history.append(encode({"role": "user", "content": [result]}))

    return run


def synced():
    """The floor, and the least that durability adds: an insert synced on a thread, before and after each call."""
    import sqlite3
    from concurrent.futures import ThreadPoolExecutor

    db, thread = sqlite3.connect("log.db", isolation_level=None, check_same_thread=False), ThreadPoolExecutor(1)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 64; CREATE TABLE log (data)")
    loop = asyncio.get_running_loop()
    return floor(lambda data: loop.run_in_executor(thread, db.execute, "INSERT INTO log VALUES (?)", (data,)))


def oarlock():
    """The public API with its defaults: the SQLite log, permissions and cost are all on."""
    os.environ.update(ANTHROPIC_API_KEY="unused", ANTHROPIC_BASE_URL=URL, OARLOCK_HOME=os.getcwd())
    from oarlock import query, tool

    tools = [tool(lookup)]

    async def run(prompt):
        streamed = 0
        async for event in query(prompt, model=MODEL, tools=tools):
            streamed += len(event.text) if event.type == "text_delta" else 0
        assert event.status == "success" and event.cost_usd, event
        return streamed

    return run


async def main():
    run = {"floor": floor, "synced": synced, "oarlock": oarlock}[CLIENT]()
    warm = STEPS > 1
    if warm:
        await run("steps=3")
        calls.clear()
    before = time.process_time()
    streamed = await asyncio.gather(*(run(f"steps={STEPS}") for _ in range(RUNS)))
    cpu, ended = time.process_time() - before, time.time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    assert streamed == [STEPS * 20 * len("word ")] * RUNS and len(calls) == RUNS * (STEPS - 1)
    if CLIENT == "oarlock":
        import sqlite3

        stored = sqlite3.connect("oarlock.db").execute("SELECT count(*) FROM runs WHERE cost_nanodollars > 0")
        assert stored.fetchone() == (RUNS + warm,)
    print(json.dumps({"cpu": cpu, "ended": ended, "peak": peak}), flush=True)
    os._exit(0)


asyncio.run(main())
