"""A file's new bytes, from text that a model wrote without seeing its BOM, line endings or stray bytes."""

import unicodedata

from oarlock.protocol.errors import ToolError
from oarlock.tools.builtin.diff import common_runs
from oarlock.tools.files import BOM, why_not_text

LF, CRLF = b"\n", b"\r\n"
_STAND_IN = "\ufffd".encode()


def overwritten(data: bytes, content: str) -> bytes:
    """`content` in the conventions of the file that it replaces. Lines that read the same keep their bytes."""
    new = content.encode()
    if why_not_text(data):
        return new
    bom, body = _split_bom(data)
    new = new.removeprefix(bom)
    windows, utf8 = body.count(CRLF), is_utf8(body)
    own_endings = CRLF in new
    if utf8 and (own_endings or windows in (0, body.count(LF))):
        return bom + (new.replace(LF, CRLF) if windows and not own_endings else new)
    old_lines, lines = body.replace(CRLF, LF).split(LF), new.replace(CRLF, LF).split(LF)
    old_endings = _endings(body)
    endings = _endings(new) if own_endings else [_usual(old_endings)] * (len(lines) - 1)
    guessed = {number for number, line in enumerate(lines) if _STAND_IN in line and not utf8}
    for i, j, size in common_runs([line.decode(errors="replace").encode() for line in old_lines], lines):
        lines[j : j + size] = old_lines[i : i + size]
        guessed.difference_update(range(j, j + size))
        if not own_endings:
            size = min(size, len(old_endings) - i, len(endings) - j)
            endings[j : j + size] = old_endings[i : i + size]
    if guessed:
        raise ToolError(
            f"Line {min(guessed) + 1} of the content has U+FFFD, which is only how Read shows this file's bytes that "
            "are not UTF-8. Writing it would destroy them. Use Edit on the text around them."
        )
    return bom + _joined(lines, endings)


def edited(data: bytes, old_string: str, new_string: str, replace_all: bool) -> tuple[bytes, int]:
    """The file after the replacement, and the number of places that changed."""
    bom, body = _split_bom(data)
    old, new = old_string.encode(), new_string.encode()
    if _STAND_IN in new and _STAND_IN not in body and not is_utf8(body):
        raise ToolError("U+FFFD is only how Read shows this file's bytes that are not UTF-8. Edit around them.")
    if old.replace(CRLF, LF) == new.replace(CRLF, LF) or not (CRLF in body or CRLF in old):
        # Either no CRLF is involved, or line endings are the very thing to change.
        count = _count(body, old, replace_all)
        return bom + body.replace(old, new), count
    flat, old, new = body.replace(CRLF, LF), old.replace(CRLF, LF), new.replace(CRLF, LF)
    count = _count(flat, old, replace_all)
    before, after = _endings(body), list[bytes]()
    usual, spanned, added = _usual(before), old.count(LF), new.count(LF)
    kept = common_runs(old.split(LF)[:-1], new.split(LF)[:-1])
    line = 0
    for between in flat.split(old)[:-1]:
        start = line + between.count(LF)
        fresh = [before[start] if start < len(before) else usual] * added
        for i, j, size in kept:
            fresh[j : j + size] = before[start + i : start + i + size]
        after += before[line:start] + fresh
        line = start + spanned
    return bom + _joined(flat.replace(old, new).split(LF), after + before[line:]), count


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _count(text: bytes, old: bytes, replace_all: bool) -> int:
    at = text.find(old)
    if at < 0:
        raise ToolError(f"old_string was not found. {_why_not_found(text, old)}")
    places = [at]
    while not replace_all and len(places) < 10 and (at := text.find(old, at + 1)) >= 0:
        places.append(at)
    if len(places) > 1:
        lines = ", ".join(dict.fromkeys(str(text.count(LF, 0, at) + 1) for at in places))
        raise ToolError(
            f"old_string has {max(text.count(old), len(places))} matches (see line {lines}). "
            "Add surrounding text so that it picks one, or set replace_all to change them all."
        )
    return text.count(old)


def _why_not_found(text: bytes, old: bytes) -> str:
    if not text:
        return "The file is empty; fill it with Write."
    if _STAND_IN in old:
        return "It has U+FFFD, which is only how Read shows bytes that are not UTF-8. Match the text around them."
    if all(line.partition(b"\t")[0].strip().isdigit() and b"\t" in line for line in old.splitlines()):
        return "Leave out the line numbers and tabs that Read puts before each line."
    squeezed, wanted = text.translate(None, b" \t\r"), old.translate(None, b" \t\r").strip()
    if wanted and (at := squeezed.find(wanted)) >= 0:
        return f"The text at line {squeezed.count(LF, 0, at) + 1} differs only in spaces or tabs; copy it exactly."
    if old in text.replace(b"\r", LF):
        return "The file breaks those lines with lone carriage returns (\\r). Match within one line, or use \\r."
    if _folded(old) in _folded(text):
        return "The file has look-alike characters there, such as no-break spaces or combining accents."
    return "Read the file, and copy the text exactly as it is now."


def _folded(data: bytes) -> str:
    return unicodedata.normalize("NFKC", data.decode(errors="replace"))


def _split_bom(data: bytes) -> tuple[bytes, bytes]:
    return BOM if data.startswith(BOM) else b"", data.removeprefix(BOM)


def _endings(data: bytes) -> list[bytes]:
    return [CRLF if line.endswith(b"\r") else LF for line in data.split(LF)[:-1]]


def _usual(endings: list[bytes]) -> bytes:
    return CRLF if endings.count(CRLF) * 2 > len(endings) else LF


def _joined(lines: list[bytes], endings: list[bytes]) -> bytes:
    return b"".join(line + ending for line, ending in zip(lines, [*endings, b""], strict=True))
