"""What many tests do: collect events, start the CLI or a script, and wait for something to become true."""

import asyncio
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from oarlock import Runtime

OARLOCK = str(Path(sys.executable).with_name("oarlock"))


async def collect(events):
    return [event async for event in events]


def of(kind, events):
    return [event for event in events if event.type == kind]


async def replay(session_id):
    async with Runtime() as rt:
        return await collect(rt.events(session_id))


def results_sent(request):
    """The tool results that a model request ends on."""
    return next(message for message in reversed(request.messages) if message.role == "tool").content


def finished(command, env=None, **kwargs):
    kwargs.setdefault("stdin", None if "input" in kwargs else subprocess.DEVNULL)
    return subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=50, **kwargs)


def cli(*args, **kwargs):
    return finished([OARLOCK, *args], **kwargs)


def python(source, *args):
    """The command that runs a script with every warning on."""
    return [sys.executable, "-X", "dev", "-W", "error", "-c", textwrap.dedent(source), *args]


def started(command, env=None):
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, env=os.environ | (env or {}), stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True
    )


def wait_for(condition):
    """The test's own time-out bounds this."""
    while not (value := condition()):
        time.sleep(0.01)
    return value


async def until(condition):
    while not (value := condition()):
        await asyncio.sleep(0.01)
    return value


def pid_in(path):
    return path.exists() and path.read_text().endswith("\n") and int(path.read_text())


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")
