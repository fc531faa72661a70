"""Glob patterns and .gitignore rules, as tests on a path."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import regex
from wcmatch import glob

from oarlock.tools.arguments import invalid

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.CASE | glob.FORCEUNIX
#: Enough wildcards make any backtracking matcher run for ever.
_MATCH_SECONDS = 2


class Rule(NamedTuple):
    """A line of a .gitignore. One that is not `anchored` is matched against names, at any depth."""

    pattern: str
    negated: bool
    anchored: bool
    folders_only: bool


def _compile(patterns: Sequence[str]) -> Callable[[str], bool]:
    if not patterns:
        return lambda _: False
    match = regex.compile("|".join(glob.translate(patterns, flags=_FLAGS, limit=1000 + len(patterns))[0])).match
    # Looking for the longest literal part first rules most paths out cheaply.
    simple = len(patterns) == 1 and not set(patterns[0]) & set("[{\\")
    literal = max(regex.split("[*?/]", patterns[0]), key=len) if simple else ""
    return lambda path: literal in path and match(path, timeout=_MATCH_SECONDS) is not None


@lru_cache(256)
def path_filter(pattern: str) -> Callable[[str], bool]:
    """A test of relative paths. As in .gitignore, a pattern without a slash is about names, and `!` inverts it."""
    negated, body = pattern.startswith("!"), pattern.removeprefix("!")
    if not body:
        return lambda _: True
    try:
        matches = _compile([body.removeprefix("./").lstrip("/") + ("**" if body.endswith("/") else "")])
    except Exception as error:  # wcmatch's limit on braces has no public exception.
        raise invalid(f"the glob {pattern.lstrip('/')!r:.200} cannot be used: {error}") from None
    if "/" in body:
        return lambda path: matches(path) != negated
    if negated:  # "!tests" leaves out a folder of that name too.
        return lambda path: not any(map(matches, path.split("/")))
    return lambda path: matches(path.rpartition("/")[2])


class IgnoreFile:
    def __init__(self, text: str) -> None:
        parsed = [rule for line in text.split("\n") if (rule := _parse(line.removesuffix("\r")))]
        # Neighbouring rules of one sign are tested together; the last such group that matches decides.
        self._groups = [(negated, list(rules)) for negated, rules in groupby(parsed, lambda rule: rule.negated)]
        self._tests: dict[tuple[int, bool], tuple[Callable[[str], bool], ...]] = {}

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


def _lenient(patterns: list[str]) -> Callable[[str], bool]:
    """Most rules are a plain name or `*.suffix`, which need no compiling. A malformed rule is skipped, as by git."""
    names = {pattern for pattern in patterns if not set(pattern) & set("*?[{\\")}
    suffixes = tuple(p[1:] for p in patterns if p.startswith("*") and not set(p[1:]) & set("*?[{\\/"))
    rest = [
        pattern for pattern in patterns if pattern not in names and not (pattern[0] == "*" and pattern[1:] in suffixes)
    ]
    try:
        matches = _compile(rest)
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
