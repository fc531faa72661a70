"""A shell line against the rules: each of its commands, and each file that it redirects."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from oarlock.permissions.policy import Call
from oarlock.permissions.rules import EDITORS, READERS, Rule
from oarlock.permissions.shell import Command, Line, parse
from oarlock.protocol.access import Access

_HARMLESS_FILES = re.compile(r"/dev/(null|zero|u?random|std(in|out|err)|fd/\d)")
#: Their arguments are held against the ask and deny rules for files. It catches a slip, not an attack.
_SHOWS_FILES = {
    *("cat", "tac", "nl", "head", "tail", "less", "more", "grep", "rg", "sed", "awk", "cut", "sort", "diff", "cp"),
    *("base64", "xxd", "od", "strings", "source", "."),
}
_CHANGES_FILES = {"tee", "rm", "touch", "truncate"}
_COPIES = {"cp", "mv", "ln", "install"}


def _every(commands: Iterable[Command]) -> Iterator[Command]:
    for command in commands:
        yield command
        yield from _every(command.inner)


def _program(command: Command) -> str:
    return os.path.basename(command.words[0] or "") if command.words else ""


def runs(text: str, rule: Rule) -> bool:
    """Whether the line certainly holds what an ask or deny rule names."""
    return rule.matches_line(text) or any(
        rule.matches_command(command.words) or rule.matches_command(command.environment + command.words)
        for command in _every(parse(text).commands)
    )


def suspicion(call: Call, rules: Sequence[Rule]) -> str | None:
    """Why the line may do what one of these ask or deny rules names."""
    line = parse(call.access.target or "")
    for rule in rules:
        why = None
        if rule.tool == "Bash":
            commands = list(_every(line.commands))
            guesses = [words for command in commands for words in (command.words, *command.guesses)]
            why = line.doubt or (any(map(rule.could_match_command, guesses)) and "a command in it could match")
            why = why or (any(map(rule.matches_command, guesses)) and "a command in it could match")
        elif rule.tool in READERS + EDITORS and None in _redirections(call, line, reads=rule.tool in READERS):
            why = "it redirects to or from a file that is only known at run time"
        if why:
            return f"The line cannot be checked against the rule {rule.text}: {why}."
    return None


def files_of(call: Call) -> list[Call | None]:
    """None stands for a file that is only known at run time."""
    line = parse(call.access.target or "")
    commands = list(_every(line.commands))
    read = (
        _file(call, line, word, writes=False) for c in commands if _program(c) in _SHOWS_FILES for word in _paths(c)
    )
    shown = [part for found in read for part in found if part and os.path.lexists(part.access.place or "")]
    shown += [part for c in commands for word in _changed(c) for part in _file(call, line, word, writes=True) if part]
    return [*_redirections(call, line), *shown]


def _paths(command: Command) -> list[str]:
    return [word for word in command.words[1:200] if word and len(word) < 4096 and not word.startswith("-")]


def _changed(command: Command) -> list[str]:
    name, paths = _program(command), _paths(command)
    if name in _COPIES and len(paths) > 1:
        inside = [os.path.join(paths[-1], os.path.basename(path)) for path in paths[:-1]]
        return [*(paths if name == "mv" else paths[-1:]), *inside]
    in_place = name == "sed" and any(re.match(r"-[a-zA-Z]*i|--in-place", word or "") for word in command.words)
    return paths[1:] if in_place else paths if name in _CHANGES_FILES else []


def objection(call: Call, rules: Sequence[Rule], may: Callable[[Call], bool]) -> str | None:
    """Why these allow rules do not cover the line. `may` says whether a file can be used unasked."""
    text = call.access.target or ""
    if any(not rule.specifier or rule.matches_line(text) for rule in rules):
        return None
    if not rules:
        return ""
    line = parse(text)
    if line.doubt:
        return f"No rule can allow the line: {line.doubt}."
    for command in line.commands:
        if refused := _refused(command, rules, named=False):
            words = (*refused.environment, *refused.words)
            return f"No rule allows `{' '.join('…' if word is None else word for word in words)[:200]}`."
    for part in _redirections(call, line):
        if part is None or not may(part):
            return f"It redirects to or from {part.access.target if part else 'a file that is known at run time'}."
    return None


def _refused(command: Command, rules: Sequence[Rule], *, named: bool) -> Command | None:
    """`named` is a command that its wrapper's rule spells out, as `sudo apt:*` does."""
    matching = [rule for rule in rules if rule.matches_command(command.environment + command.words)]
    if not (matching or named or (command.transparent and not command.environment)):
        return command
    for inner in command.inner:
        spelt = len(command.words) - len(inner.words) + (inner.words[-1:] == (None,) != command.words[-1:])
        named = any(spelt < len(rule.words) and "*" not in "".join(rule.words[: spelt + 1]) for rule in matching)
        if refused := _refused(inner, rules, named=named and len(command.inner) == 1 and _program(command) != "find"):
            return refused
    return None


def _redirections(call: Call, line: Line, *, reads: bool = True) -> list[Call | None]:
    found = [part for path in line.writes for part in _file(call, line, path, writes=True)]
    return found + [part for path in line.reads if reads for part in _file(call, line, path, writes=False)]


def _file(call: Call, line: Line, path: str | None, *, writes: bool) -> list[Call | None]:
    """Where a path may lead. After a `cd` that is in any folder on the way, or for all we know elsewhere."""
    if path is None or (path.startswith("~") and path.partition("/")[0] != "~") or "\0" in path:
        return [None]
    if _HARMLESS_FILES.fullmatch(path):
        return []
    path = os.path.expanduser(path)
    folders, lost = [call.access.place or "/"], path.startswith(("/proc/", "/dev/"))
    for command in _every(line.commands) if not os.path.isabs(path) else ():
        if _program(command) in ("cd", "pushd", "popd") or "-execdir" in command.words:
            to = command.words[1] if len(command.words) == 2 else None
            if to and not to.startswith(("-", "+")) and "\0" not in to and len(folders) < 16:
                folders += [os.path.normpath(os.path.join(folder, os.path.expanduser(to))) for folder in folders]
                lost |= line.repeats
            else:
                lost = True
    places = dict.fromkeys(os.path.join(folder, path) for folder in folders)
    parts: list[Call | None] = []
    for place in places:
        access = Access("edit" if writes else "read", os.path.realpath(place), not writes, os.path.normpath(place))
        parts.append(Call("Write" if writes else "Read", {}, access))
    return [*parts, None] if lost else parts
