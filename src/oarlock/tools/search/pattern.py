"""Grep's regular expression: compiled for Python, and translated into one that finds no less for ripgrep."""

import re
from typing import NamedTuple

import regex

from oarlock.tools.arguments import invalid

MAX_REPEATS = 100_000
_TOKEN = re.compile(
    r"""(?P<set>\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\])
      | (?P<escape>\\[pPNx]\{[^}]*\}|\\.)
      | (?P<count>\{(?:\d+,?\d*|,\d+)\})
      | (?P<group>\((?:\?:|\?i\)|(?![?*])))
      | (?P<other>\(.|.)""",
    re.VERBOSE | re.DOTALL,
)
#: A set that both dialects read alike: no nesting, no operators, and only the usual escapes.
_PLAIN_SET = re.compile(r"\[\^?(?:(?!&&|--|~~)[^\[\]\\]|\\[dswDSWtn]|\\[^\w\s])+\]")
#: To Python, a byte that is not UTF-8 is a character like any other.
_OR_STRAY_BYTE = r"(?:{}|(?-u:[\x80-\xff]))"


class Pattern(NamedTuple):
    compiled: "regex.Pattern[str]"
    #: None if the two dialects might read it differently, and no plain text stands in for it.
    for_ripgrep: str | None
    #: Searches many lines at once, soundly and quickly: no line before the first that it finds can match.
    skim: "regex.Pattern[str] | None"
    sees_carriage_returns: bool


def compile_pattern(source: str, ignore_case: bool) -> Pattern:
    ours: list[str] = []
    theirs: list[str | None] = ["(?i)"] if ignore_case else []
    skims, nested, largest = True, 1, 1
    for found in _TOKEN.finditer(source):
        kind, token = found.lastgroup, found[0]
        if token in ("\n", "\\n"):
            raise invalid(
                "`pattern` holds a line break, but lines are matched one at a time. Use -A to see what follows"
            )
        if token in ("{", "}"):  # `regex` would read the likes of {e} as a request for fuzzy matching.
            kind, token = "escape", "\\" + token
        elif token.startswith("\\x{"):
            token = "\\U" + token[3:-1].zfill(8)
        elif kind == "count":
            least = max(int(token[1:-1].partition(",")[0][:9] or 1), 1)
            nested, largest = (nested * least, largest) if ours[-1:] == [")"] else (nested, max(largest, least))
        inverted = kind in ("set", "escape") and bool(re.search(r"^\[\^|\\[DSW]", token))
        skims = skims and (token == "\\S" or not inverted)
        ours.append(token)
        translated = _translate(kind, token)
        if token in ("^", "\\b") and "$" in ours:  # ripgrep may be past a carriage return that Python never sees.
            translated = f"(?:{token}|$)"
        theirs.append(_OR_STRAY_BYTE.format(translated) if translated and (inverted or token == ".") else translated)
    if nested * largest > MAX_REPEATS:
        raise invalid(f"`pattern` repeats something more than {MAX_REPEATS} times")
    flags = regex.V0 | regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0)
    try:
        compiled = regex.compile("".join(ours), flags)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise invalid(f"`pattern` is not a regular expression: {error}. Put \\ before literal punctuation") from None
    portable = None not in theirs
    # A possessive repeat could swallow a line break and refuse to give it back.
    skims = skims and portable and not re.search(r"[*+?}]\+", source)
    word = "" if skims else _needed_word(source)
    for_ripgrep = "".join(filter(None, theirs)) if portable else "(?i)" * ignore_case + word if word else None
    if for_ripgrep and "(?i)" in for_ripgrep:  # Only Python takes Turkish's dotted and dotless letters for an i.
        for_ripgrep = None if re.search("[\u0130\u0131]", source) else for_ripgrep + r"|[\x{130}\x{131}]"
    skim = compiled if skims else regex.compile(word, flags) if word else None
    return Pattern(compiled, for_ripgrep, skim, "\\r" in source)


def _needed_word(source: str) -> str:
    """The longest run of letters and digits that every match holds. There is none if any syntax is in doubt."""
    if re.search(r"\((?:\*|\?(?![:=!]|<[=!]))|\\(?![bBdDsSwWtrAZ])[^\W_]", source):
        return ""
    outline, depth = "", 0
    for found in _TOKEN.finditer(source):
        token = found[0]
        if (token == "|" and not depth) or (found.lastgroup == "set" and not _PLAIN_SET.fullmatch(token)):
            return ""
        depth += token.startswith("(") - (token == ")")
        if token in ("?", "*") or found.lastgroup == "count":
            outline = outline[:-1]
        outline += token if not depth and re.fullmatch(r"(?a)\w", token) else " "
    return max(outline.split(), key=len, default="")


def _translate(kind: str | None, token: str) -> str | None:
    if kind == "set":
        return re.sub(r"\\\W", lambda found: _literal(found[0][1]), token) if _PLAIN_SET.fullmatch(token) else None
    if kind == "escape":
        return token if token[1] in "bdswDSWt" else None if token[1].isalnum() else _literal(token[1])
    if token == "$":
        return r"(?:\r?$)"
    unknown = token.startswith(("{,", "\0", "\r")) or (kind == "other" and token.startswith("("))
    return None if unknown else token


def _literal(character: str) -> str:
    """Versions of ripgrep disagree on which punctuation may be escaped, and on what it then means."""
    return f"\\x{{{ord(character):x}}}"
