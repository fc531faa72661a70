"""Programs that run other programs, and how to find what they run."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

#: None stands for a word, or several, that is only known at run time.
Words = tuple[str | None, ...]


class Found(NamedTuple):
    commands: tuple[Words, ...] = ()
    scripts: tuple[str, ...] = ()
    environment: Words = ()
    #: It adds nothing to what its command does, so it needs no rule of its own.
    transparent: bool = False
    #: What it may run, where its options are too many to follow.
    guesses: tuple[Words, ...] = ()
    doubt: str | None = None


class _Wrapper(NamedTuple):
    #: Patterns for its options that stand alone, and for those that take the next word.
    flags: str = ""
    valued: str = ""
    operands: int = 0
    transparent: bool = False


_WRAPPERS = {
    "builtin": _Wrapper(transparent=True),
    "command": _Wrapper("-p", transparent=True),
    "nice": _Wrapper(r"-n?-?\d+|--adjustment=.*", "-n", transparent=True),
    "nohup": _Wrapper(transparent=True),
    "stdbuf": _Wrapper("-[ioe].+", "-[ioe]", transparent=True),
    "time": _Wrapper("-p", transparent=True),
    "timeout": _Wrapper("-v|-[sk].+|--(foreground|preserve-status|signal=.*|kill-after=.*)", "-[sk]", 1, True),
    "env": _Wrapper("-[i0v]?|--ignore-environment|--unset=.*", "-u"),
    "exec": _Wrapper("-[cl]+", "-a"),
    "sudo": _Wrapper("-[EHnk]+", "-[ug]"),
    "doas": _Wrapper("-n", "-u"),
    "setsid": _Wrapper("-[cfw]+"),
    "xargs": _Wrapper(r"-[0rtx]+|-[nPLsdI].+|--(null|no-run-if-empty|(max-\w+|delimiter)=.*)", "-[nPLsdIa]"),
}
_LAUNCHERS = {
    *("busybox", "caffeinate", "chroot", "chrt", "fakeroot", "flock", "ionice", "ltrace", "nsenter", "parallel"),
    *("prlimit", "runuser", "script", "setpriv", "strace", "su", "taskset", "unbuffer", "unshare", "watch"),
}
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}
#: Builtins that change what later words mean, or run text.
_REDEFINING = {"alias", "enable", "hash", "shopt", "let", "fc", "bind", "complete", "compgen", "mapfile", "readarray"}
#: Builtins that take variables' names, where a subscript is evaluated.
_NAMING = {"read", "getopts", "wait", "declare", "typeset", "local", "export", "readonly", "unset"}
_RUN_TIME = "what {} runs is only known at run time"


def unwrap(words: Words) -> Found:
    if not words or words[0] is None:
        return Found()
    name, rest = os.path.basename(words[0]), words[1:]
    if name == "command" and rest[:1] in (("-v",), ("-V",)):
        return Found()
    if name in _WRAPPERS:
        found = _wrapped(name, rest)
        return found._replace(transparent=found.transparent and name == words[0])
    if name in _SHELLS:
        return _shell(name, rest)
    if name in _LAUNCHERS:
        return Found(guesses=_suffixes(rest))
    if name in _REDEFINING:
        return Found(doubt=f"{name} can change what other commands do")
    if name in _NAMING or (name == "printf" and rest and (rest[0] or "-").startswith("-")):
        plain = all(word is not None and re.fullmatch(r"-[rsx]+|[a-z_][a-z0-9_]*", word) for word in rest)
        return Found() if plain else Found(doubt=f"{name} can change what other commands do")
    return _SPECIAL[name](rest) if name in _SPECIAL else Found()


def _suffixes(words: Words) -> tuple[Words, ...]:
    split = tuple(part for word in words for part in (re.split(r"[\s;&|()`]+", word) if word else (word,)))
    return tuple(split[index : index + 50] for index in range(min(len(split), 500)))


def _wrapped(name: str, rest: Words) -> Found:
    row, index = _WRAPPERS[name], 0
    while index < len(rest) and (word := rest[index]) and word.startswith("-"):
        index += 1
        if word == "--":
            break
        if re.fullmatch(row.valued, word):
            index += 1
        elif not re.fullmatch(row.flags, word):
            return Found(guesses=_suffixes(rest), doubt=f"the option {word[:40]} of {name} is not known")
    options, start = rest[:index], index + row.operands
    end = start
    while name in ("env", "sudo", "time") and end < len(rest) and "=" in (rest[end] or ""):
        end += 1
    command = rest[end:]
    if None in rest[:end]:
        return Found(guesses=_suffixes(rest), doubt=_RUN_TIME.format(name))
    if name == "xargs" and command:
        marks = [o[2:] or options[i + 1] or "" for i, o in enumerate(options) if o and o.startswith("-I")]
        command = (*(None if any(mark in (word or "") for mark in marks) else word for word in command), None)
    return Found((command,) if command else (), (), rest[start:end], row.transparent and bool(command))


def _shell(name: str, rest: Words) -> Found:
    has_script, index = False, 0
    while index < len(rest) and (word := rest[index]) and word[0] in "-+":
        if not re.fullmatch(r"[-+][celnuvx]*o?|--(norc|noprofile|login|version)", word) or word == "-":
            return Found(guesses=_suffixes(rest), doubt=f"the option {word[:40]} of {name} is not known")
        has_script |= not word.startswith("--") and "c" in word
        index += 2 if word.endswith("o") else 1
    first = rest[index] if index < len(rest) else None
    if "--version" in rest[:1]:
        return Found()
    if first is None or None in rest[:index]:
        return Found(doubt=_RUN_TIME.format(name))
    return Found(scripts=(first,)) if has_script else _source((first,))


def _source(rest: Words) -> Found:
    file = next((word for word in rest if word != "--"), None)
    streamed = file is None or re.search(r"(^|/)(dev|proc)/", file)
    return Found(doubt="it runs a script that is only known at run time") if streamed else Found()


def _find(rest: Words) -> Found:
    commands: list[Words] = []
    for index, word in enumerate(rest):
        if word in ("-exec", "-execdir", "-ok", "-okdir"):
            ends = (i for i in range(index, len(rest)) if rest[i] == ";" or rest[i - 1 : i + 1] == ("{}", "+"))
            command = rest[index + 1 : next(ends, len(rest))]
            commands.append(tuple(None if part is None or "{}" in part else part for part in command))
    doubt = _RUN_TIME.format("find") if None in rest else None
    return Found(tuple(commands), doubt=doubt)


def _eval(rest: Words) -> Found:
    if None in rest:
        return Found(doubt=_RUN_TIME.format("eval"))
    return Found(scripts=(" ".join(filter(None, rest[1:] if rest[:1] == ("--",) else rest)),))


def _trap(rest: Words) -> Found:
    return _eval(tuple(word for word in rest if word not in ("--", "-", "-l", "-p"))[:1])


def _test(rest: Words) -> Found:
    return Found(doubt="test -v can evaluate a variable") if "-v" in rest else Found()


def _set(rest: Words) -> Found:
    plain = all(re.fullmatch(r"[-+][euvxf]*o?|--|pipefail|errexit|nounset|xtrace", word or "") for word in rest)
    return Found() if plain else Found(doubt="set can change what other commands do")


_SPECIAL: dict[str, Callable[[Words], Found]] = {
    "find": _find,
    "eval": _eval,
    "trap": _trap,
    "source": _source,
    ".": _source,
    "test": _test,
    "[": _test,
    "set": _set,
}
