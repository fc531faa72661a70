"""Permission rules: `Tool` or `Tool(specifier)`, and how each kind of specifier matches."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal
from urllib.parse import urlsplit

from oarlock.permissions.wrappers import Words
from oarlock.protocol.codec import text_or_json
from oarlock.protocol.errors import ConfigError

Effect = Literal["allow", "ask", "deny"]
MAX_RULE_CHARS = 20_000

READERS = ("Read", "Glob", "Grep")
EDITORS = ("Edit", "Write", "NotebookEdit")
_NAMED = ("Agent", "Skill")
_SYNTAX = re.compile(r"([^\s()]+)(?:\((.*)\))?", re.S)
#: In a command that is joined for matching: a word that is only known at run time, and a space inside a word.
_UNKNOWN, _INNER_SPACE = "\0", "\1"


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _wild(text: str, pattern: str) -> bool:
    """Only `*` is special."""
    return fnmatchcase(text, re.sub(r"[?\[]", r"[\g<0>]", pattern))


def _joined(words: Words) -> str:
    return " ".join(_UNKNOWN if word is None else word.replace(" ", _INNER_SPACE) for word in words)


def domain_of(url: str) -> str:
    return (urlsplit(url).hostname or "").rstrip(".")


class Rule:
    """`source` says where it was written. Ask and deny rules match more widely than allow rules: they fail closed."""

    def __init__(self, text: str, effect: Effect, source: str, folders: tuple[str, ...]) -> None:
        self.text, self.effect, self.source = text.strip(), effect, source
        self.folders, self._wide = folders, effect != "allow"
        if len(text) > MAX_RULE_CHARS:
            raise self.error(f"it is longer than {MAX_RULE_CHARS:,} characters")
        if unseen := next((c for c in self.text if not c.isprintable() and c not in "\t\n"), None):
            raise self.error(f"it holds the invisible character U+{ord(unseen):04X}. Type it again, or put * there")
        if not (parts := _SYNTAX.fullmatch(self.text)):
            raise self.error("write Tool or Tool(specifier), such as Bash(git diff:*) or Edit(src/**)")
        self.tool: str = parts[1]
        specifier = None if parts[2] is None else parts[2].strip()
        if specifier == "":
            raise self.error("its brackets are empty. Leave them out to mean every call")
        self.specifier = "" if specifier in (None, "*") else str(specifier)
        self.parameter = ""
        if self.specifier:
            self._check()

    def copies_for(self, folders: tuple[str, ...]) -> list["Rule"]:
        """For a child run. If that works elsewhere, the rule's paths hold in both places."""
        places = [self.folders] if folders[0] == self.folders[0] else [self.folders, folders]
        return [Rule(self.text, self.effect, self.source, place) for place in places]

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"Bad rule {self.text!r:.200} in {self.source}: {problem.removesuffix('.')}.")

    def _check(self) -> None:
        if self.tool == "Bash":
            self._check_command()
        elif self.tool in READERS + EDITORS:
            if self.specifier.startswith("!") or re.search(r"\{.*,.*\}", self.specifier):
                raise self.error("a path is a .gitignore pattern with no `!` and no {a,b}. Write a rule for each")
            try:
                self.matches_path(self.folders[0])
            except (ValueError, re.error):
                raise self.error("that is not a valid .gitignore pattern") from None
        elif self.tool == "WebFetch":
            if not re.fullmatch(r"domain:([\w*.-]+|\[[0-9a-fA-F:.]+\])", self.specifier):
                raise self.error("write WebFetch(domain:example.com), with no scheme, port or path")
        elif self.tool not in _NAMED:
            if not self._wide or not (named := re.match(r"([\w-]+):", self.specifier)):
                raise self.error(f"{self.tool} takes no specifier, but for parameter:value in an ask or deny rule")
            self.parameter = named[1]

    def _check_command(self) -> None:
        pattern = re.sub(r":\*$", " *", self.specifier)
        lexer = shlex.shlex(pattern, posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            words = tuple(lexer)
        except ValueError as error:
            raise self.error(f"its quotes do not match ({error})") from None
        if ":*" in pattern or (words == ("*",) and self.specifier != "*"):
            raise self.error("`:*` goes at the end, after a command")
        compound = any(re.fullmatch(r"[();<>|&]+", word) for word in words)
        if compound and pattern.endswith(" *") and not self._wide:
            raise self.error("each command in a line is judged by itself, so write a rule for each")
        self._line, self.words = pattern, () if compound else words

    def names(self, tool: str) -> bool:
        """`mcp__server` stands for all of that server's tools."""
        server = self.tool.startswith("mcp__") and "__" not in self.tool[5:]
        return _wild(tool, self.tool) or (server and tool.startswith(self.tool + "__"))

    def matches_value(self, target: str | None, input: Mapping[str, Any]) -> bool:
        """For a tool that is about neither files nor the shell."""
        if not self.specifier:
            return True
        if self.parameter:
            text = text_or_json(input.get(self.parameter))
            return self.parameter in input and _wild(text, self.specifier.partition(":")[2])
        if self.tool != "WebFetch":
            return _wild(target or "", re.sub(r":\*$", "", self.specifier))
        wanted = self.specifier.removeprefix("domain:").strip("[]").rstrip(".").lower()
        wanted = wanted if wanted.isascii() else wanted.encode("idna").decode()
        host = domain_of(target or "")
        return _wild(host, wanted) or (self._wide and _wild(host, f"*.{wanted}"))

    def matches_line(self, line: str) -> bool:
        return _wild(line.strip(), self._line) if self._wide else line.strip() == self.specifier

    def matches_command(self, words: Words) -> bool:
        if self._wide and words and words[0] and self.words and "/" not in self.words[0]:
            words = (os.path.basename(words[0]), *words[1:])
        text, pattern = _joined(words), _joined(self.words)
        return bool(self.words) and (_wild(text, pattern) or _wild(text, pattern.removesuffix(" *")))

    def could_match_command(self, words: Words) -> bool:
        """Once its variables are filled in, or with its options left out, as in `git -C . push`."""
        if not words or not self.words:
            return False
        if words[0] is None:
            return True
        if not _wild(os.path.basename(words[0]), os.path.basename(self.words[0])):
            return False
        wanted, left = self.words[1:], iter(words[1:])
        if None in words:
            known = words[1 : words.index(None)]
            agrees = all(_wild(word or "", part) for word, part in zip(known, wanted, strict=False))
            if agrees or "*" in wanted[:-1] or (known[0] or "").startswith("-"):
                return True
        literal = [part for part in wanted if part != "*"]
        return wanted[-1:] == ("*",) and all(any(_wild(word or "", part) for word in left) for part in literal)

    def matches_path(self, path: str) -> bool:
        path = path.casefold() if self._wide else path  # macOS ignores case.
        for test in self._path_tests:  # noqa: SIM110 - a search asks about every file, and `any` is twice as slow.
            if test(path):
                return True
        return False

    def absolute_patterns(self) -> list[str]:
        """For an ask or deny rule: its specifier as patterns from the root, for a program that has other bases."""
        pattern = self.specifier
        if pattern.startswith("//") or pattern.partition("/")[0] == "~":
            found = [os.path.expanduser(pattern)]
        elif "/" not in pattern.removeprefix("**/").rstrip("/") and pattern not in (".", ".."):
            found = [f"**/{pattern}"]
        else:
            folder = re.sub(r"[*?\[\]]", r"\\\g<0>", self.folders[0])
            found = [f"{folder}/{pattern}", *([pattern] if pattern.startswith("/") else [])]
        return ["//" + os.path.normpath(path).lstrip("/") for path in found]

    @cached_property
    def _path_tests(self) -> list[Callable[[str], bool]]:
        pattern, cwd = self.specifier, self.folders[0]
        if not pattern:
            return [lambda path: self._wide or any(within(path, folder) for folder in self.folders)]
        if pattern.startswith("//"):
            return self._anchored("/", pattern, follow=True)
        if pattern.partition("/")[0] == "~":
            return self._anchored(os.path.expanduser("~"), pattern[1:], follow=True)
        tests = self._anchored(cwd, pattern, follow=self._wide)
        if pattern.startswith("/") and (self._wide or any(within(pattern, folder) for folder in self.folders)):
            # One slash means the project's root, but people write absolute paths so.
            tests += self._anchored("/", pattern, follow=self._wide)
        if "/" not in pattern.removeprefix("**/").rstrip("/") and pattern not in (".", ".."):
            tests.append(self._anywhere(pattern))
        return tests

    def _anchored(self, anchor: str, pattern: str, *, follow: bool) -> list[Callable[[str], bool]]:
        parts = [part for part in pattern.split("/") if part]
        literal = next((i for i, part in enumerate(parts) if re.search(r"[*?\[\\]", part)), len(parts))
        base, rest = os.path.normpath(os.path.join(anchor, *parts[:literal])), "/".join(parts[literal:])
        matches = self._compiled("/" + rest) if rest not in ("", "**") else None

        def under(folder: str) -> Callable[[str], bool]:
            folder = folder.casefold() if self._wide else folder
            return lambda path: (
                path.startswith(folder)
                and within(path, folder)
                and (not matches or matches(path[len(folder) :].lstrip("/")))
            )

        return [under(folder) for folder in {base, os.path.realpath(base) if follow else base}]

    def _anywhere(self, pattern: str) -> Callable[[str], bool]:
        matches = self._compiled(pattern)
        folders = [folder.casefold() for folder in self.folders] if self._wide else self.folders[:1]

        # Looking for its longest literal part first rules most paths out cheaply.
        literal = "" if re.search(r"[\[\\\s]", pattern) else max(re.split("[*?/]", pattern), key=len)
        literal = literal.casefold() if self._wide else literal

        def test(path: str) -> bool:
            if literal not in path:
                return False
            folder = next((folder for folder in folders if within(path, folder)), "" if self._wide else None)
            return folder is not None and matches(path[len(folder) :].lstrip("/"))

        return test

    def _compiled(self, pattern: str) -> Callable[[str], bool]:
        from pathspec import GitIgnoreSpec

        pattern = pattern.casefold() if self._wide else pattern
        spec = GitIgnoreSpec.from_lines(["\\" + pattern if pattern.startswith("#") else pattern])
        if not any(part.include for part in spec.patterns):
            raise ValueError(pattern)
        return spec.match_file
