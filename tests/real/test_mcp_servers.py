"""npm's reference MCP servers, over stdio."""

import subprocess

from oarlock import create_agent
from oarlock.testing import Call
from tests.real.install import MCP_SERVERS
from tests.support import collect, notices, of, results_sent


def through_npx(name, *args):
    return {"command": "npx", "args": ["--offline", "--no", f"mcp-server-{name}", *args], "cwd": MCP_SERVERS}


def processes():
    listing = subprocess.run(["ps", "-eo", "args="], capture_output=True, text=True).stdout
    return [line for line in listing.splitlines() if "mcp-server-filesystem" in line or "mcp-server-everything" in line]


async def test_they_are_driven_and_leave_no_process(serve, wire_model, work):
    calls = [
        Call("mcp__fs__write_file", path=str(work / "a.txt"), content="héllo"),
        Call("mcp__fs__read_text_file", path=str(work / "a.txt")),
        Call("mcp__fs__read_text_file", path=str(work.parent / "b.txt")),
        Call("mcp__all__get-sum", a=2, b=3),
        Call("mcp__all__get-tiny-image"),
        Call("mcp__all__trigger-long-running-operation", duration=0.4, steps=2),
        Call("mcp__all__read_resource", uri="demo://resource/dynamic/text/1"),
    ]
    server, before = serve([calls, "Done."]), processes()
    servers = {"fs": through_npx("filesystem", str(work)), "all": through_npx("everything", "stdio")}
    async with create_agent(model=wire_model, mcp_servers=servers) as agent:
        events = await collect(agent.query("Go"))
        assert len(processes()) >= len(before) + 4
    assert processes() == before
    assert (events[-1].status, notices(events)) == ("success", "")
    _, read, outside, total, _, _, resource = results_sent(server.requests[1])
    assert (work / "a.txt").read_text() == read.text == "héllo" and outside.is_error
    assert "5" in total.text and "Resource 1" in resource.text
    assert [file.media_type for result in of("tool_result", events) for file in result.files] == ["image/png"]
    assert "1/2" in of("tool_output", events)[0].text
