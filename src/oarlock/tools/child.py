"""A program that is spoken to in lines, over its stdin and stdout."""

import asyncio
import signal
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress

import psutil

from oarlock.tools.files import MB
from oarlock.tools.process import own_session, signal_session
from oarlock.tools.threads import in_thread

MAX_LINE_BYTES = 256 * MB
STDERR_BYTES = 2000
#: How long it has to leave once its input has ended, and again after SIGTERM.
EXIT_SECONDS = 1.0
TRACK_SECONDS = 0.5


class Stderr(asyncio.Protocol):
    """Keeps the end of what a program writes, however much that is."""

    def __init__(self) -> None:
        self._end = b""

    def data_received(self, data: bytes) -> None:
        self._end = (self._end + data)[-STDERR_BYTES:]

    def __str__(self) -> str:
        return self._end.decode(errors="replace").strip()


class Child:
    def __init__(
        self, process: "subprocess.Popen[bytes]", stdin: asyncio.WriteTransport, stdout: asyncio.StreamReader
    ) -> None:
        self.process, self._stdin, self._stdout = process, stdin, stdout
        self._descendants: set[psutil.Process] = set()

    def send(self, line: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(line + b"\n")

    async def lines(self) -> AsyncIterator[bytes]:
        """Until its output ends. A line past the limit is skipped."""
        while not self._stdout.at_eof():
            try:
                if line := (await self._stdout.readline()).strip():
                    yield line
            except ValueError:
                continue

    def note_descendants(self) -> None:
        """Agents give each command a session of its own, and once they have died nothing else leads to it."""
        self._descendants = {process for process in self._descendants if process.is_running()}
        with suppress(psutil.Error):
            if self.process.poll() is None:
                self._descendants.update(psutil.Process(self.process.pid).children(recursive=True))

    async def track(self, busy: Callable[[], object]) -> None:
        """Until it has exited. Its output may never end, as what it started can hold the pipe."""
        running = True
        while running:
            running = self.process.poll() is None
            await asyncio.sleep(TRACK_SECONDS)
            if busy():
                await in_thread(self.note_descendants)

    def kill_descendants(self) -> None:
        for process in self._descendants:
            with suppress(psutil.Error):
                for member in (process, *process.children(recursive=True)):
                    member.kill()

    async def ended(self, seconds: float) -> bool:
        deadline = asyncio.get_running_loop().time() + seconds
        while self.process.poll() is None and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)
        return self.process.returncode is not None


@asynccontextmanager
async def spawned(argv: Sequence[str], cwd: str, env: Mapping[str, str], stderr: Stderr) -> AsyncIterator[Child]:
    """The last of the clean-up never waits for the event loop, so no cancellation can leave a process behind."""
    loop, stdout = asyncio.get_running_loop(), asyncio.StreamReader(MAX_LINE_BYTES)
    with ExitStack() as stack:
        process = stack.enter_context(own_session(argv, cwd, env, subprocess.PIPE, subprocess.PIPE))
        reader, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdout), process.stdout)
        stack.callback(reader.close)
        stack.callback((await loop.connect_read_pipe(lambda: stderr, process.stderr))[0].close)
        stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        child = Child(process, stdin, stdout)
        stack.callback(child.kill_descendants)
        try:
            yield child
        finally:
            child.note_descendants()
            if stdin.get_write_buffer_size():
                stdin.abort()
            stdin.close()
            if not await child.ended(EXIT_SECONDS):
                signal_session(process.pid, signal.SIGTERM)
                await child.ended(EXIT_SECONDS)
