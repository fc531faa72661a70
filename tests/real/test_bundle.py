"""The bundle, installed by pip into a new environment."""

import os
import subprocess
import sys

from oarlock.testing import Call
from tests.support import cli, finished, write
from tests.test_examples import last

#: Taken before the tests clear the environment: pip needs to know how this machine reaches its index.
FOR_PIP = {
    name: value
    for name, value in os.environ.items()
    if name.upper().startswith(("PIP_", "SSL_", "REQUESTS_", "XDG_"))
    or name.upper().endswith(("_PROXY", "HOME", "PATH"))
}


def test_the_example_runs_from_a_bundle_in_a_new_environment(serve, work):
    write(work, {".gitignore": "lib/\n*.txt\n"})
    assert cli("bundle").returncode == 0
    subprocess.run([sys.executable, "-m", "venv", "fresh"], check=True)
    subprocess.run(
        ["fresh/bin/pip", "install", "--no-compile", "--quiet", "--no-compile", "./lib/agents"], env=FOR_PIP, check=True
    )
    serve([Call("clock"), last])
    done = finished(["fresh/bin/python", "lib/agents/example.py"])
    assert done.stdout.startswith("timekeeper@1 called clock, and said: 20") and (work / "agents.db").exists(), (
        done.stderr
    )
    assert finished(["fresh/bin/oarlock", "bundle", "again"]).returncode == 0
    for name in ("pyproject.toml", ".bundle.json"):
        assert (work / "again" / name).read_text() == (work / "lib/agents" / name).read_text()
