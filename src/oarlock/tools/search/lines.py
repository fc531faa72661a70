"""The lines of one file that match, with their context, in bounded memory and time."""

import os
from collections import deque
from collections.abc import Iterator
from io import BytesIO
from typing import BinaryIO

from oarlock.protocol.errors import ToolError
from oarlock.tools.files import BOM, MB, open_regular, why_not_text
from oarlock.tools.search.pattern import Pattern
from oarlock.tools.search.walk import Search

LINE_CHARS = 500
MAX_LINE_BYTES = 32 * MB
MATCH_SECONDS = 2
_CHUNK_BYTES = 1 << 16


def count_lines(search: Search, path: str, pattern: Pattern) -> int:
    return sum(1 for _ in matching_lines(search, path, pattern, 0, 0))


def matching_lines(
    search: Search, path: str, pattern: Pattern, before: int, after: int
) -> Iterator[tuple[int, str, bool]]:
    """Each line to show: its number, its text and whether it matched. A binary or unreadable file has none."""
    recent: deque[tuple[int, str, bool]] = deque(maxlen=before)
    number = owed = 0
    try:
        data = None if search.only_file else _if_small(search.folder + path)
        if data is not None and _lacks(data, pattern):
            return
        with open_regular(search.folder + path) if data is None else BytesIO(data) as file:
            for chunk in _chunks(file, search, path):
                text = _decoded(chunk, pattern).removesuffix("\n")
                lines, at = None, 0
                if (lead := _lead(text, 0, pattern)) > len(text) and not owed:
                    lines = text.rsplit("\n", before)[-before:] if before else []
                    number += text.count("\n") + 1 - len(lines)
                for line in text.split("\n") if lines is None else lines:
                    number, found = number + 1, None
                    if lead < at:
                        lead = _lead(text, at, pattern)
                    if lead < (at := at + len(line) + 1):
                        search.check()
                        found = pattern.compiled.search(line, concurrent=True, timeout=MATCH_SECONDS)
                    if found or owed:
                        yield from recent
                        recent.clear()
                        yield number, _window(line, found.start() if found else 0), bool(found)
                        owed = after if found else owed - 1
                    elif before:
                        recent.append((number, _window(line, 0), False))
    except TimeoutError:
        search.note(f"The search of {path} took too long and is incomplete. Simplify the pattern.")
    except (OSError, ValueError) as error:
        if search.only_file:
            raise ToolError(f"Cannot search {path}: {getattr(error, 'strerror', error)}.") from None


def _if_small(path: str) -> bytes | None:
    """Most files, in few system calls. The walk has seen that this is a regular file."""
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        data = os.read(file, _CHUNK_BYTES)
        return None if os.read(file, 1) else data
    finally:
        os.close(file)


def _lacks(data: bytes, pattern: Pattern) -> bool:
    return b"\0" in data or _lead(text := _decoded(data.removeprefix(BOM), pattern), 0, pattern) > len(text)


def _decoded(data: bytes, pattern: Pattern) -> str:
    text = data.decode(errors="surrogateescape")
    return text if pattern.sees_carriage_returns or "\r" not in text else text.replace("\r\n", "\n")


def _lead(text: str, start: int, pattern: Pattern) -> int:
    """A place in the first line from `start` on that may match, or one past the text's end."""
    if not pattern.skim:
        return start
    found = pattern.skim.search(text, start, concurrent=True, timeout=MATCH_SECONDS)
    return found.start() if found else len(text) + 1


def _chunks(file: BinaryIO, search: Search, path: str) -> Iterator[bytes]:
    """Runs of whole lines, without the BOM. Raises ValueError for a file that is not text."""
    first = file.read(_CHUNK_BYTES)
    if cause := why_not_text(first):
        raise ValueError(cause)
    if len(first) == _CHUNK_BYTES:  # A NUL anywhere makes a file binary: ripgrep may give up on it at any point.
        while block := file.read(MB):
            search.check()
            if b"\0" in block:
                raise ValueError(why_not_text(b"\0"))
        file.seek(len(first))
    chunk = first.removeprefix(BOM)
    while chunk:
        search.check()
        rest = b"" if chunk.endswith(b"\n") else file.readline(MAX_LINE_BYTES)
        if len(rest) == MAX_LINE_BYTES and not rest.endswith(b"\n"):
            search.note(f"{path} has a line of over {MAX_LINE_BYTES // MB} MB, whose end was not searched.")
            while (skipped := file.readline(MB)) and not skipped.endswith(b"\n"):
                search.check()
        yield chunk + rest
        chunk = file.read(_CHUNK_BYTES)


def _window(line: str, at: int) -> str:
    """The line or, if it is long, the part of it around `at`."""
    line = line.removesuffix("\r")
    if len(line) <= LINE_CHARS:
        return line
    start = max(0, min(at - LINE_CHARS // 3, len(line) - LINE_CHARS))
    end = start + LINE_CHARS
    left = f"[{start} characters cut] " if start else ""
    return left + line[start:end] + (f" [{len(line) - end} characters cut]" if end < len(line) else "")
