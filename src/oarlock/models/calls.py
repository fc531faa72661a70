"""Tool calls as providers need them: arguments parsed with care, and names and ids made acceptable."""

import json
import re
import zlib
from typing import Any, NoReturn

import msgspec

from oarlock.protocol.codec import encode
from oarlock.protocol.content import ToolCallBlock

MAX_DEPTH = 100
VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CUT_SHORT = (
    "The reply reached the output token limit inside this call, so it was not run. Do the work in smaller calls."
)
_TOO_DEEP = f"The arguments are nested more than {MAX_DEPTH} levels deep."


def wire_name(name: str, limit: int = 64) -> str:
    """A tool name or call id in the alphabet that every provider takes. It depends on nothing else, so it is stable."""
    if len(name) <= limit and VALID_NAME.fullmatch(name):
        return name
    checksum = zlib.crc32(name.encode(errors="replace"))
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[: limit - 9]}_{checksum:08x}"


def parse_call(id: str, name: str, arguments: str, *, cut_short: bool = False) -> ToolCallBlock:
    """The call that this argument text makes, or one marked `invalid` with the reason."""
    if cut_short:
        return ToolCallBlock(id, name, {}, _CUT_SHORT)
    try:
        value = _load(arguments) if arguments.strip() else {}
    except RecursionError:
        return ToolCallBlock(id, name, {}, _TOO_DEEP)
    except ValueError as error:
        return ToolCallBlock(id, name, {}, f"The arguments are not valid JSON ({error}): {arguments[:200]!a}")
    if not isinstance(value, dict):
        return ToolCallBlock(id, name, {}, f"The arguments must be a JSON object, not {arguments[:200]!a}")
    if arguments.count("{") + arguments.count("[") > MAX_DEPTH and too_deep(value):
        return ToolCallBlock(id, name, {}, _TOO_DEEP)
    return ToolCallBlock(id, name, value)


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return False
    return True


def _load(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        # msgspec refuses lone surrogates, which `encode` replaces.
        return msgspec.json.decode(encode(json.loads(text, parse_constant=_refuse, parse_float=_finite)))


def _finite(text: str) -> float:
    return msgspec.json.decode(text, type=float)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")
