"""Taking secrets out of text, and out of an event without breaking it."""

from collections.abc import Iterable
from typing import Any

import msgspec

from oarlock.protocol.codec import encode

MARK = "[redacted]"
#: A secret this long cannot be mistaken for an event's own keys, ids and numbers.
UNMISTAKABLE = 16
#: The fields in which a shorter one is looked for: those that hold what people, models and tools say.
_SAID = {
    *("text", "message", "question", "detail", "diff", "summary", "reason", "title", "target", "grant", "invalid"),
    *("system", "system_prompt", "append_system_prompt", "options", "choices", "input", "output", "compact"),
}


def blanked(text: str, secrets: Iterable[str]) -> str:
    """`secrets` come longest first."""
    for secret in secrets:
        text = text.replace(secret, MARK)
    return text


def blanked_traceback(error: BaseException, secrets: Iterable[str]) -> str:
    import traceback

    return blanked("".join(traceback.format_exception(error)).rstrip(), secrets)


def blanked_event(data: bytes, secrets: Iterable[str]) -> bytes:
    for secret in secrets:
        if (encoded := encode(secret)[1:-1]) in data:
            if len(secret) >= UNMISTAKABLE:
                data = data.replace(encoded, MARK.encode())
            else:
                data = encode(_without(msgspec.json.decode(data), secret, False))
    return data


def _without(value: Any, secret: str, said: bool) -> Any:
    if isinstance(value, dict):
        # The saved agents in a setup are instructions to run, and their `input` and `options` are not speech.
        return {
            _without(key, secret, said): _without(part, secret, said or key in _SAID)
            if said or key != "graph"
            else part
            for key, part in value.items()
        }
    if isinstance(value, list):
        return [_without(part, secret, said) for part in value]
    return value.replace(secret, MARK) if said and isinstance(value, str) else value
