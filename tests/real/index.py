"""Running an installer, which reaches the package index as it would outside the tests."""

import os
import subprocess

from tests.real.install import CHECKOUT

#: Taken before the tests clear the environment.
_SETTINGS = {
    name: value
    for name, value in os.environ.items()
    if name.upper().startswith(("PIP_", "UV_", "SSL_", "REQUESTS_", "XDG_"))
    or name.upper().endswith(("_PROXY", "HOME"))
}
_SETTINGS["PATH"] = os.pathsep.join([str(CHECKOUT / ".cache/uv/bin"), os.environ["PATH"]])


def installing(*command):
    done = subprocess.run(command, env=_SETTINGS, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
