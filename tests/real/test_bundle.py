"""The bundle, installed into a new environment."""

import sys

from oarlock.testing import Call
from tests.real.index import installing
from tests.support import cli, finished, write
from tests.test_examples import last


def test_the_example_runs_from_a_bundle_in_a_new_environment(serve, work):
    write(work, {".gitignore": "lib/\n*.txt\n"})
    assert cli("bundle").returncode == 0
    installing("uv", "venv", "--python", sys.executable, "fresh")
    installing("uv", "pip", "install", "--python", "fresh", "./lib/agents")
    serve([Call("clock"), last])
    done = finished(["fresh/bin/python", "lib/agents/example.py"])
    assert done.stdout.startswith("timekeeper@1 called clock, and said: 20") and (work / "agents.db").exists(), (
        done.stderr
    )
    assert finished(["fresh/bin/oarlock", "bundle", "again"]).returncode == 0
    for name in ("pyproject.toml", ".bundle.json"):
        assert (work / "again" / name).read_text() == (work / "lib/agents" / name).read_text()
