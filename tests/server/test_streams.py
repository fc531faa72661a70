"""Streams that are cut, and servers that die."""

import asyncio
import random
from contextlib import suppress

import pytest

from oarlock import UnavailableError, connect, encode_event
from oarlock.testing import Call, Turn
from tests.support import OARLOCK, collect, of, started, until

pytestmark = pytest.mark.slow


class Cutter:
    """A proxy that drops each stream after a random number of bytes."""

    def __init__(self, port, seed):
        self.port, self.random, self.cuts, self.tasks = int(port), random.Random(seed), 0, set()

    async def __aenter__(self):
        self.server = await asyncio.start_server(self.relay, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc):
        self.server.close()
        await asyncio.gather(*self.tasks)

    async def relay(self, client, to_client):
        self.tasks.add(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError):
            request = await client.readuntil(b"\r\n\r\n")
            server, to_server = await asyncio.open_connection("127.0.0.1", self.port)
            to_server.write(request.replace(b"\r\n\r\n", b"\r\nconnection: close\r\n\r\n"))
            left = self.random.randrange(200, 3200)
            try:
                while left > 0 and (data := await server.read(left)):
                    to_client.write(data)
                    left -= len(data)
                self.cuts += left == 0
            finally:
                to_server.close()
        to_client.close()


@pytest.mark.parametrize("seed", [1])
async def test_a_client_cut_at_random_and_across_a_kill_ends_with_the_bytes_of_a_replay(start, model, seed):
    words = Turn("word " * 25, calls=[Call("CurrentTime")], delay=0.03)
    model.play(words, words, words, Call("Bash", command="true"), Turn("end " * 25, delay=0.03))
    server = start()
    async with connect(server.url) as direct, Cutter(server.port, seed) as cutter, connect(cutter.url) as cut:
        run = await direct.send({"system_prompt": "Go.", "tools": ["CurrentTime", "Bash"]}, "Go")
        seen, killed = [], False
        async for event in cut.events(run.id, follow=True):
            seen.append(event)
            if len(model.requests) == 2 and event.type == "text_delta" and not killed:
                killed = server.stop(kill=True) is not None
                server = await asyncio.to_thread(start, "--port", server.port)
            if event.type == "request_opened":
                await direct.answer(event.request.id, "allow")
        replay = await collect(direct.events(run.id))
    assert list(map(encode_event, seen)) == list(map(encode_event, replay))
    assert [event.seq for event in seen] == list(range(1, len(seen) + 1)) and seen[-1].text == "end " * 25
    assert cutter.cuts >= 5 and any(event.recovered for event in of("run_resumed", seen))


async def test_last_event_id_resumes_at_every_point(http, model):
    model.play(Call("Bash", command="true"))
    result = await (await http.post("/api/runs", json={"input": "Go"})).json()
    path = f"/api/sessions/{result['session_id']}/events?follow=false&since=1"
    opening, *frames = (await (await http.get(path, headers={"last-event-id": "0"})).read()).split(b"\n\n")
    assert any(b'"request_opened"' in frame for frame in frames)
    for seq in range(1, result["seq"] + 1):
        rest = await (await http.get(path, headers={"last-event-id": str(seq)})).read()
        assert rest == b"\n\n".join([opening, *frames[seq:]])


async def test_a_run_of_the_command_line_shows_up_live(server, model, work):
    model.play(Call("Bash", command="until [ -e go ]; do sleep 0.02; done"))
    async with connect(server.url) as rt:
        changes = rt.changes(after=0)
        with started([OARLOCK, "run", "Go", "--allow", "Bash"]) as process:
            async for event in rt.events((await anext(changes)).run_id, follow=True):
                if event.type == "tool_started":
                    (work / "go").touch()
            assert (event.status, (await anext(changes)).status, process.wait()) == ("success", "success", 0)


async def test_a_quiet_stream_has_heartbeats_and_says_why_it_ends(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import oarlock.server.sse as s; s.HEARTBEAT_SECONDS = 0.1")
    server = start("--no-auth", env={"PYTHONPATH": str(tmp_path)})
    async with connect(server.url, patience=0.2) as rt:
        doomed, kept = await rt.open(), await rt.open()
        reader, writer = await asyncio.open_connection("127.0.0.1", int(server.port))
        writer.write(f"GET /api/sessions/{doomed.id}/events HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
        await reader.readuntil(b": heartbeat\n\n")
        await rt.sessions.delete(doomed.id)
        await reader.readuntil(b'event: failure\ndata: {"error":{"code":"not_found"')
        writer.close()
        await writer.wait_closed()
        seen = []

        async def follow():
            async for event in kept.events():
                seen.append(event)

        following = asyncio.create_task(follow())
        await until(lambda: seen)
        assert await asyncio.to_thread(server.stop) == ""
        with pytest.raises(UnavailableError):
            await following
