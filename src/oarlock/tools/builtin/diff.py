"""Comparing two versions of a file, in bounded time and space."""

import time
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import groupby
from typing import Any

MAX_DIFF_CHARS = 100_000
MAX_LINE_CHARS = 10_000
MAX_ALIGNED_LINES = 20_000
ALIGN_SECONDS = 1


class _Matcher(SequenceMatcher[Any]):
    """difflib can take cubic time. Past the deadline, what is left counts as replaced: longer, but still right."""

    def __init__(self, old: Sequence[Any], new: Sequence[Any]) -> None:
        super().__init__(None, old, new)
        self._deadline = time.monotonic() + ALIGN_SECONDS

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        late = time.monotonic() > self._deadline
        return Match(alo, blo, 0) if late else super().find_longest_match(alo, ahi, blo, bhi)


class _Hunks(SequenceMatcher[Any]):
    """difflib's grouping into hunks, over our own alignment."""

    def __init__(self, blocks: list[Match]) -> None:
        super().__init__()
        self._blocks = blocks

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def common_runs(old: Sequence[Any], new: Sequence[Any]) -> list[Match]:
    """The runs of lines that both versions have, in order."""
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    a, b = old[start : len(old) - end], new[start : len(new) - end]
    middle = []
    if max(len(a), len(b)) <= MAX_ALIGNED_LINES:
        middle = _Matcher(a, b).get_matching_blocks()
    elif len(a) == len(b):
        for same, group in groupby(range(len(a)), lambda i: a[i] == b[i]):
            if same:
                lines = list(group)
                middle.append(Match(lines[0], lines[0], len(lines)))
    shifted = (Match(start + i, start + j, size) for i, j, size in middle)
    return [run for run in (Match(0, 0, start), *shifted, Match(len(old) - end, len(new) - end, end)) if run.size]


def _shared(a: Sequence[Any], b: Sequence[Any]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def unified_diff(name: str, old: bytes | None, new: bytes) -> str:
    """A diff for people to read: it shows carriage returns only if nothing else changed."""
    before, after = (old or b"").decode("utf-8-sig", "replace"), new.decode("utf-8-sig", "replace")
    if (flat := (before.replace("\r\n", "\n"), after.replace("\r\n", "\n")))[0] != flat[1]:
        before, after = flat
    if old is not None and before == after:
        return ""
    name = name.lstrip("/").replace("\n", "\\n")
    parts = ["--- /dev/null\n" if old is None else f"--- a/{name}\n", f"+++ b/{name}\n"]
    size = 0
    for line in _hunks(_lines(before), _lines(after)):
        if len(line) > MAX_LINE_CHARS:
            line = f"{line[:MAX_LINE_CHARS]} [line cut at {MAX_LINE_CHARS} characters]\n"
        if (size := size + len(line)) > MAX_DIFF_CHARS:
            parts.append("[The diff is cut here; the change goes on.]\n")
            break
        parts.append(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n")
    return "".join(parts)


def _lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    return [line + "\n" for line in whole] + ([last] if last else [])


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for hunk in _Hunks([*common_runs(old, new), Match(len(old), len(new), 0)]).get_grouped_opcodes():
        yield f"@@ -{_span(hunk[0][1], hunk[-1][2])} +{_span(hunk[0][3], hunk[-1][4])} @@\n"
        for tag, i, i_end, j, j_end in hunk:
            yield from ((" " if tag == "equal" else "-") + line for line in old[i:i_end])
            if tag != "equal":
                yield from ("+" + line for line in new[j:j_end])


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
