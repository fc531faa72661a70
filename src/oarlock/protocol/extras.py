"""The command that adds one of the package's extras to the environment that is running."""

import shlex
import sys
from importlib.util import find_spec


def requirements() -> dict[str, list[str]]:
    """By extra. Those of the base install are under the empty name."""
    from importlib.metadata import requires

    found: dict[str, list[str]] = {"": []}
    for line in requires("oarlock") or ():
        requirement, _, extra = line.partition("; extra == ")
        found.setdefault(extra.strip("'\""), []).append(requirement)
    return found


def install_command(extra: str) -> str:
    """It names the extra's own packages, as `oarlock[extra]` could be looked up on an index that we are not on."""
    try:
        needed = requirements()[extra]
    except ModuleNotFoundError:  # We have no metadata: this is a clone that was never installed.
        needed = [f".[{extra}]"]
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *needed])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *needed])
