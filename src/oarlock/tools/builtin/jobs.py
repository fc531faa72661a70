"""Background commands, and the tools that read and stop them."""

import asyncio
import codecs
import threading
import time
from collections.abc import Callable
from typing import Annotated

from msgspec import Meta

from oarlock.protocol.errors import ToolError
from oarlock.tools.builtin.base import Arguments, Builtin, fingerprint
from oarlock.tools.contract import ToolContext, ToolReply
from oarlock.tools.threads import HOLD_SECONDS, Stop

MAX_JOBS = 16
MAX_UNREAD_BYTES = 1_000_000
#: As a reply's state, it has these tools offered from then on.
JOB_TOOLS = {"offer:BashOutput": True, "offer:KillShell": True}

Work = Callable[[Callable[[bytes], object], Stop], int | None]


class Job:
    """A command on a thread of its own. It keeps the end of what has not been read."""

    def __init__(self, work: Work) -> None:
        self.ending: str | None = None
        self._began = time.monotonic()
        self._stop, self._lock = Stop(), threading.Lock()
        self._unread, self._lost = bytearray(), 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._thread = threading.Thread(target=self._run, args=(work,), name="oarlock-job", daemon=True)
        self._thread.start()

    def _run(self, work: Work) -> None:
        try:
            code = work(self._add, self._stop)
            self.ending = "Timed out, and was killed" if code is None else f"Exit code {code}"
        except asyncio.CancelledError:
            self.ending = "Killed"
        except ToolError as error:
            self.ending = str(error)

    def _add(self, data: bytes) -> None:
        with self._lock:
            self._unread += data
            self._lost += (excess := max(0, len(self._unread) - MAX_UNREAD_BYTES))
            del self._unread[:excess]

    def ask_to_stop(self) -> None:
        self._stop.ask()

    def wait(self, seconds: float) -> bool:
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def report(self) -> str:
        """What it has written since the last report, and how it stands."""
        ending = self.ending
        with self._lock:
            lost = f"[... {self._lost} bytes lost ...]\n" if self._lost else ""
            text = lost + self._decoder.decode(self._unread, ending is not None)
            self._unread, self._lost = bytearray(), 0
        # With the time, so that waiting on a quiet command is not taken for a model that repeats itself.
        state = ending or f"Still running after {time.monotonic() - self._began:.1f} s"
        return f"{text.removesuffix(chr(10)) or '(no new output)'}\n[{state}]"


def start_job(ctx: ToolContext, work: Work) -> str:
    if sum(job.ending is None for job in ctx.jobs.values()) >= MAX_JOBS:
        raise ToolError(f"{MAX_JOBS} background commands are running, which is the limit. Stop one with KillShell.")
    # From the call's id, so that a replay gives the same one. Subagents' calls may share ids.
    id = f"job_{fingerprint(ctx.call_id.encode())[:8]}"
    while id in ctx.jobs:
        id += "x"
    ctx.jobs[id] = Job(work)
    return id


def _job(id: str, ctx: ToolContext) -> Job:
    job: Job | None = ctx.jobs.get(id)
    if job is None:
        raise ToolError(
            f"There is no background command {id!r:.50}. They end when the session is closed or its process exits, "
            f"so start it again if you need it. Known now: {', '.join(ctx.jobs) or 'none'}."
        )
    return job


class OutputArguments(Arguments):
    bash_id: Annotated[str, Meta(description="The id that Bash gave.")]
    wait: Annotated[int, Meta(ge=0, le=3_600_000, description="Milliseconds to wait for it to end first.")] = 0


class KillArguments(Arguments):
    shell_id: Annotated[str, Meta(description="The id that Bash gave.")]


class BashOutput(Builtin[OutputArguments]):
    description = "Get what a background command has written since you last looked, and whether it has ended."
    arguments = OutputArguments
    read_only = True

    def work(self, args: OutputArguments, ctx: ToolContext, stop: Stop) -> ToolReply:
        job, deadline = _job(args.bash_id, ctx), time.monotonic() + args.wait / 1000
        while time.monotonic() < deadline and not job.wait(0.02):
            stop.check()
        return ToolReply(job.report())


class KillShell(Builtin[KillArguments]):
    description = "Stop a background command, with all that it started, and get its last output."
    arguments = KillArguments
    idempotent = True

    def work(self, args: KillArguments, ctx: ToolContext, stop: Stop) -> ToolReply:
        job = _job(args.shell_id, ctx)
        job.ask_to_stop()
        job.wait(HOLD_SECONDS)
        return ToolReply(job.report())
