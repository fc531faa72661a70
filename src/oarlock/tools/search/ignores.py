"""The rules of one .gitignore file, as tests on the entries below it."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from oarlock.tools.search.globs import compile_globs


class Rule(NamedTuple):
    """A line of a .gitignore. One that is not `anchored` is matched against names, at any depth."""

    pattern: str
    negated: bool
    anchored: bool
    folders_only: bool


class IgnoreFile:
    def __init__(self, text: str) -> None:
        parsed = [rule for line in text.split("\n") if (rule := _parse(line.removesuffix("\r")))]
        # Neighbouring rules of one sign are tested together; the last such group that matches decides.
        self._groups = [(negated, list(rules)) for negated, rules in groupby(parsed, lambda rule: rule.negated)]
        self._tests: dict[tuple[int, bool], tuple[Callable[[str], bool], ...]] = {}
        self._clues = [
            _Clues([rule.pattern for rule in parsed if not rule.negated and (is_folder or not rule.folders_only)])
            for is_folder in (False, True)
        ]

    def suspects(self, folder: str, names: list[str], is_folder: bool) -> list[str]:
        """Quickly, those of a folder's entries that a rule might ignore. Most need no `verdict`."""
        return self._clues[is_folder].among(folder, names)

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Whether the entry itself is ignored, or None if no rule speaks of it."""
        for index in reversed(range(len(self._groups))):
            negated, rules = self._groups[index]
            if (index, is_folder) not in self._tests:
                fitting = [rule for rule in rules if is_folder or not rule.folders_only]
                self._tests[index, is_folder] = tuple(
                    _lenient([rule.pattern for rule in fitting if rule.anchored == kind]) for kind in (False, True)
                )
            by_name, by_path = self._tests[index, is_folder]
            if by_name(path.rpartition("/")[2]) or by_path(path):
                return not negated
        return None


ignore_file = lru_cache(256)(IgnoreFile)


class _Clues:
    """For each pattern, plain text that a match must have: as its name, at an end of that, or somewhere in its path."""

    def __init__(self, patterns: list[str]) -> None:
        names, ends, starts, parts = set[str](), set[str](), set[str](), set[str]()
        for pattern in patterns:
            last = re.fullmatch(r"(.*)\[(\w+)\]", pattern)  # As in *.py[cod], whose ".py" alone would say little.
            for spelling in [last[1] + letter for letter in last[2]] if last and "\\" not in pattern else [pattern]:
                plain = re.sub(r"\?|\[[\w-]+\]", "*", re.sub(r"\\([#! ])", r"\1", spelling))
                pieces = plain.rpartition("/")[2].split("*")
                if set(plain) & set("[{\\"):
                    parts.add("")
                elif pieces[-1]:
                    (ends if pieces[1:] else names).add(pieces[-1])
                elif pieces[0]:
                    starts.add(pieces[0])
                else:
                    parts.add(max(re.split("[*/]", plain), key=len))
        self._ends, self._parts = tuple(ends), parts
        # In names joined by slashes, so that one search covers a folder.
        self._starts = [f"/{name}/" for name in names] + [f"/{start}" for start in starts]

    def among(self, folder: str, names: list[str]) -> list[str]:
        joined = f"/{'/'.join(names)}/"
        if self._parts and any(map((folder + joined).__contains__, self._parts)):
            return names
        found = [name for name in names if name.endswith(self._ends)] if self._ends else []
        for start in filter(joined.__contains__, self._starts):
            found += [name for name in names if f"/{name}/".startswith(start)]
        return found


def _lenient(patterns: list[str]) -> Callable[[str], bool]:
    """Most rules are a plain name or `*.suffix`, which need no compiling. A malformed rule is skipped, as by git."""
    names = {pattern for pattern in patterns if not set(pattern) & set("*?[{\\")}
    suffixes = tuple(p[1:] for p in patterns if p.startswith("*") and not set(p[1:]) & set("*?[{\\/"))
    rest = [
        pattern for pattern in patterns if pattern not in names and not (pattern[0] == "*" and pattern[1:] in suffixes)
    ]
    try:
        matches = compile_globs(rest)
    except Exception:
        tests = [_lenient([pattern]) for pattern in rest] if len(rest) > 1 else []

        def matches(path: str) -> bool:
            return any(test(path) for test in tests)

    return lambda path: path in names or (path.endswith(suffixes) and "/" not in path) or matches(path)


def _parse(line: str) -> Rule | None:
    if line.startswith("#"):
        return None
    if not line.endswith("\\ "):
        line = line.rstrip()
    body = line.removeprefix("!").removesuffix("/")
    pattern = body.removeprefix("/")
    return Rule(pattern, line.startswith("!"), "/" in body, line.endswith("/")) if pattern else None
