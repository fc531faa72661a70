"""Running a program in a session of its own, and leaving nothing of it behind."""

import os
import selectors
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from oarlock.tools.threads import Stop

_POLL_SECONDS = 0.02
#: How long a program has to tidy up after SIGTERM: enough for git to remove its lock files.
_TERM_SECONDS = 0.2
#: Reads a leader's id. When its input ends, which only our death brings about, it kills that one's descendants, group
#: and session.
_WATCHER = """read -r leader || exit; read -r _
tree() { kill -s STOP "$1"; for child in $(pgrep -P "$1"); do tree "$child"; done; kill -s KILL "$1"; }
tree "$leader"; kill -s KILL -- "-$leader"; pkill -KILL -s "$leader"
"""


def find_program(name: str, env: Mapping[str, str]) -> str | None:
    """Relative entries of PATH are skipped: they would run whatever a cloned repository holds under that name."""
    folders = filter(os.path.isabs, env.get("PATH", os.defpath).split(os.pathsep))
    return shutil.which(name, path=os.pathsep.join(folders))


def run_process(
    argv: Sequence[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    stdin: IO[bytes] | None,
    seconds: float,
    on_output: Callable[[bytes], object],
    stop: Stop,
) -> int | None:
    """Block until the program exits, passing on its stdout and stderr as one stream.

    Returns the exit code (negative for a signal), or None at the time-out. Whatever it started is killed either way.
    """
    deadline = time.monotonic() + seconds
    session = own_session(argv, cwd, env, stdin or subprocess.DEVNULL, subprocess.STDOUT)
    with stop.hold(), session as process, selectors.DefaultSelector() as selector:
        assert process.stdout
        output = process.stdout.fileno()
        selector.register(output, selectors.EVENT_READ)

        def pump(wait: float) -> bool:
            """Pass on one chunk, if one comes in time."""
            if not selector.get_map():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(wait)
            elif selector.select(wait):
                if chunk := os.read(output, 1 << 16):
                    on_output(chunk)
                    return True
                selector.unregister(output)
            return False

        while process.poll() is None and not stop.asked and time.monotonic() < deadline:
            pump(_POLL_SECONDS)
        code = process.poll()
        if code is None:
            signal_session(process.pid, signal.SIGTERM)
        # A moment for what still holds the pipe, such as `> >(tee log)`, to finish.
        grace = time.monotonic() + (_TERM_SECONDS if code is None else _POLL_SECONDS * 2)
        while (selector.get_map() or process.poll() is None) and time.monotonic() < grace:
            pump(_POLL_SECONDS)
        for _ in range(32):  # What is left in the pipe; bounded, since a writer may never stop.
            if not pump(0):
                break
    stop.check()
    return code


@contextmanager
def own_session(
    argv: Sequence[str], cwd: str, env: Mapping[str, str], stdin: IO[bytes] | int, stderr: int
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program. All of its session is killed when the block ends, and its group if this process dies."""
    # The watcher is our child, not the program's: the program cannot wait for it, and we can reap it.
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    watch = ["/bin/sh", "-c", _WATCHER]
    with subprocess.Popen(
        watch, bufsize=0, stdin=pipe, stdout=nothing, stderr=nothing, cwd="/", env={}, start_new_session=True
    ) as watcher:
        assert watcher.stdin
        with subprocess.Popen(
            argv,
            bufsize=0,
            stdin=stdin,
            stdout=pipe,
            stderr=stderr,
            cwd=cwd,
            env=env,
            start_new_session=True,
        ) as process:
            try:
                watcher.stdin.write(b"%d\n" % process.pid)
                yield process
            finally:
                signal_session(process.pid, signal.SIGKILL)
                watcher.kill()


def signal_session(leader: int, number: int) -> None:
    """Signal the leader's group and, on Linux, the groups that `timeout` or `set -m` made in its session."""
    groups = {leader}
    with suppress(OSError):
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                if os.getsid(int(name)) == leader:
                    groups.add(os.getpgid(int(name)))
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
