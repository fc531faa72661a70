"""Writing to the terminal and reading from it. Text from models and tools is made inert on the way."""

import os
import re
import select
import sys
import termios

import typer

from oarlock.protocol.codec import well_formed
from oarlock.protocol.errors import ConfigError
from oarlock.tools.threads import Stop, in_stoppable_thread, in_thread

# Control characters but tab and newline, and the marks that reorder text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], well_formed(text).replace("\r\n", "\n"))


def say(text: str, colour: str | None = None, *, err: bool = True, end: str = "\n") -> None:
    """Print to stderr, or with `err=False` to stdout. The colour "dim" is for what matters less."""
    text = inert(text)
    if colour and not os.environ.get("NO_COLOR"):
        text = typer.style(text, dim=True) if colour == "dim" else typer.style(text, fg=colour)
    typer.echo(text + end, err=err, nl=False)


def say_diff(diff: str, *, err: bool = True) -> None:
    for line in diff.replace("\r\n", "\n").removesuffix("\n").split("\n"):
        say(f"  {line}", _DIFF_COLOURS.get(line[:1]), err=err)


def say_json(data: bytes) -> None:
    sys.stdout.buffer.write(data + b"\n")
    sys.stdout.buffer.flush()


async def read_line(prompt: str) -> str | None:
    """A line typed at the terminal, even when stdin is a pipe. None when there is no terminal, or at Ctrl-D."""
    try:
        fd = os.open("/dev/tty", os.O_RDONLY)
    except OSError:
        return None
    # What was typed before the question was shown is no answer to it.
    termios.tcflush(fd, termios.TCIFLUSH)
    say(prompt, end="")

    try:
        return await _read(fd, pasted=False)
    finally:
        os.close(fd)


async def read_message(prompt: str) -> str | None:
    """A line from stdin; on a terminal, with all that was pasted along with it. None at the end of the input."""
    if typed := os.isatty(0):
        say(prompt, "cyan", end="")
    return await _read(0, pasted=typed)


async def _read(fd: int, *, pasted: bool) -> str | None:
    def read(stop: Stop) -> bytes:
        # Stoppable, or a question that was dropped would take the answer to the next.
        with stop.hold(), open(fd, "rb", buffering=0, closefd=False) as source:
            while not select.select([source], [], [], 0.02)[0]:
                stop.check()
            stop.check()
            text = line = source.readline()
            while pasted and line and select.select([source], [], [], 0.02)[0]:
                text += (line := source.readline())
            return text

    text = await in_stoppable_thread(read)
    return text.decode(errors="replace").strip() if text else None


async def read_piped() -> str:
    """All of stdin, unless that is a terminal."""
    return await in_thread(_piped)


def _piped() -> str:
    from oarlock.runtime.prompt import MAX_PROMPT_CHARS

    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if not select.select([sys.stdin], [], [], 2)[0]:
        say("Waiting for piped input. If there is none, add </dev/null to the command.", "dim")
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stdin:
            text = stdin.read(MAX_PROMPT_CHARS + 1)
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"The piped input is not UTF-8 text ({error.reason}). Attach images and PDFs with -f."
        ) from None
    if len(text) > MAX_PROMPT_CHARS:
        raise ConfigError(f"The piped input is longer than the limit of {MAX_PROMPT_CHARS:,} characters.")
    return text
