"""Taking secrets out of text, and out of an event without breaking it."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from oarlock.protocol.codec import encode

MARK = "[redacted]"
#: A secret this long cannot be mistaken for a name.
UNMISTAKABLE = 16
#: Outside `_DATA`, an event cannot be read or followed without these fields as they are.
_FIXED = {
    *("type", "status", "kind", "source", "decision", "stop_reason", "trigger", "drop", "permission_mode", "effort"),
    *("auth", "join", "on_fail", "id", "session_id", "run_id", "call_id", "parent_id", "request_id", "next_run_id"),
    *("blob", "media_type"),
}
#: Nor without these, where a short secret may stand by chance: `postgres` in `mcp__postgres__query`.
_NAMES = {"name", "tool", "tools", "agent", "node", "schedule", "model", "token", "signature", "data"}
#: What tools and models make up, keys and all.
_DATA = {"input", "output", "state"}
#: What the tools put where they have cut a text.
_CUT = re.compile(r"(\s?\[(?:line cut at \d+ characters|[. ]*\d+ characters cut[. ]*|Further output[\w .]*)\]\s?)")
_SHORTEST_PIECE = 4


def blanked(text: str, secrets: Iterable[str]) -> str:
    """`secrets` come longest first."""
    for secret in secrets:
        text = text.replace(secret, MARK)
    return text


def blanked_bytes(data: bytes, secrets: Iterable[str]) -> bytes:
    for secret in secrets:
        data = data.replace(secret.encode(errors="replace"), MARK.encode())
    return data


def blanked_at_cuts(text: str, secrets: Iterable[str]) -> str:
    """Also the piece that is left where a cut went through a secret."""
    text = blanked(text, secrets)
    if "[" not in text:
        return text
    parts = _CUT.split(text)
    for index in range(1, len(parts), 2):
        for secret in secrets:
            before, after = parts[index - 1], parts[index + 1]
            if (size := overlap(before, secret)) >= _SHORTEST_PIECE:
                parts[index - 1] = before[:-size] + MARK
            if (size := overlap(after[: len(secret)][::-1], secret[::-1])) >= _SHORTEST_PIECE:
                parts[index + 1] = MARK + after[size:]
    return "".join(parts)


def overlap(text: str, secret: str) -> int:
    """How much of the end of the text could be the start of the secret."""
    at = max(0, len(text) - len(secret))
    while (at := text.find(secret[0], at)) >= 0:
        if secret.startswith(text[at:]):
            return len(text) - at
        at += 1
    return 0


def blanked_traceback(error: BaseException, secrets: Iterable[str]) -> str:
    import traceback

    return blanked("".join(traceback.format_exception(error)).rstrip(), secrets)


def blanked_event(data: bytes, secrets: Iterable[str]) -> bytes:
    for secret in secrets:
        if encode(secret)[1:-1] in data:
            kept = _FIXED if len(secret) >= UNMISTAKABLE else _FIXED | _NAMES
            data = encode(_without(msgspec.json.decode(data), secret, kept))
    return data


def _without(value: Any, secret: str, kept: set[str] | None) -> Any:
    """`kept` is None inside data."""
    if isinstance(value, dict) and kept is None:
        return {key.replace(secret, MARK): _without(part, secret, None) for key, part in value.items()}
    if isinstance(value, dict) and kept:
        if "setup" in value and "name" in kept:
            return value | {"setup": _in_prompts(value["setup"], secret)}
        return {
            key: part if key in kept else _without(part, secret, None if key in _DATA else kept)
            for key, part in value.items()
        }
    if isinstance(value, list):
        return [_without(part, secret, kept) for part in value]
    if kept is None and type(value) in (int, float) and secret in str(value):
        return MARK
    return value.replace(secret, MARK) if isinstance(value, str) else value


def _in_prompts(value: Any, secret: str, key: str = "") -> Any:
    """The rest of a setup is paths, names and rules, which the session runs by."""
    if isinstance(value, dict):
        return {name: _in_prompts(part, secret, name) for name, part in value.items()}
    return value.replace(secret, MARK) if isinstance(value, str) and key.endswith(("prompt", "description")) else value
