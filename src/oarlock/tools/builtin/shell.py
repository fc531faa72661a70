"""Running a script in bash with nobody at the keyboard, and bounding its output."""

import codecs
import io
from collections.abc import Callable
from typing import IO

from oarlock.protocol.errors import ToolError
from oarlock.tools.contract import ToolContext
from oarlock.tools.threads import Stop

HEAD_CHARS = TAIL_CHARS = 1_000_000
STREAM_CHARS = 200_000

#: Nobody is there to page, edit or type a password. With `true` as its editor, git keeps the message that it has.
UNATTENDED = {
    "CDPATH": "",
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
}


def run_bash(
    script: str,
    cwd: str,
    ctx: ToolContext,
    stdin: IO[bytes],
    seconds: float,
    on_output: Callable[[bytes], object],
    stop: Stop,
) -> int | None:
    from oarlock.tools.process import find_program, run_process

    if (bash := find_program("bash", ctx.env)) is None:
        raise ToolError("Cannot run the command: bash is not on PATH.")
    argv, env = ctx.confine([bash, "-c", "--", script, "bash"]), {**ctx.env, **UNATTENDED}
    return run_process(argv, cwd=cwd, env=env, stdin=stdin, seconds=seconds, on_output=on_output, stop=stop)


class Output:
    """Streams the start of a command's output, and keeps its head and tail."""

    def __init__(self, write: Callable[[str], None], head: int = HEAD_CHARS) -> None:
        self._write, self._head_chars = write, head
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head, self._tail = io.StringIO(), io.StringIO()
        self._size = 0

    def add(self, data: bytes, final: bool = False) -> None:
        text = self._decoder.decode(data, final)
        if text and (room := STREAM_CHARS - self._size) >= 0:
            self._write(text if len(text) <= room else text[:room] + "\n[Further output is not streamed.]\n")
        self._size += len(text)
        room = self._head_chars - self._head.tell()
        self._head.write(text[:room])
        self._tail.write(text[room:])
        if self._tail.tell() > 2 * TAIL_CHARS:
            tail, self._tail = self._tail.getvalue(), io.StringIO()
            self._tail.write(tail[-TAIL_CHARS:])

    def finish(self) -> str:
        self.add(b"", final=True)
        head, tail = self._head.getvalue(), self._tail.getvalue()[-TAIL_CHARS:]
        cut = self._size - len(head) - len(tail)
        return head + (f"\n[... {cut} characters cut ...]\n" if cut else "") + tail
