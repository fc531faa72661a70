"""The server against its own OpenAPI document, with generated requests."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

from oarlock import connect
from oarlock.testing import Call
from tests.server.conftest import model, start  # noqa: F401

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


async def test_no_request_gets_a_500_or_an_answer_outside_the_schema(start, model, work):  # noqa: F811
    # With an empty PATH, a generated command has no shell to run in.
    server = start("--no-auth", env={"PATH": str(work)})
    model.play(Call("Read", file_path="a"), "Done.", Call("Write", file_path="a", content=""))
    async with connect(server.url) as rt:
        await rt.agents.save({"name": "real", "output_schema": None, "permissions": {"deny": ["WebFetch"]}})
        ended, waiting = await rt.run("real", "Go"), await rt.run("real", "Go")
        await rt.schedules.create("real", agent="real", cron="@yearly", input="Go")
        await rt.memory.set("real", "real", {"a": [1, None]})
        file = await rt.files.add("a.txt", b"text")
    # Generated ids name nothing, so some of the time it is given ones that do.
    ids = [ended.run_id, ended.session_id, waiting.pending[0].id, file.id]
    known = {"path.id": ids, "path.other": ids[:1], "path.name": ["real", "coder"], "query.namespace": ["real"]}
    config = [f"[dictionaries.d{n}]\nvalues = {json.dumps(values)}" for n, values in enumerate(known.values())]
    config += [
        "[parameters]",
        *(f'"{name}" = {{dictionary = "d{n}", probability = 0.8}}' for n, name in enumerate(known)),
    ]
    (work / "schemathesis.toml").write_text("\n".join(config))
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{server.url}/api/openapi.json",
        "--url",
        server.url,
    ]
    command += [
        "--seed",
        "1",
        "--max-examples",
        "25",
        "--checks",
        CHECKS,
        "--phases",
        "coverage,fuzzing",
        "--no-color",
        "--request-timeout",
        "10",
    ]
    # These wait for as long as there is nothing to tell.
    command += [
        "--exclude-path-regex",
        "/(events|changes|attach)$",
        "--suppress-health-check",
        "all",
        "--generation-database",
        "none",
    ]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
    assert "Tested: 7" in done.stdout, done.stdout
