"""Server-sent events, and their JSON."""

import json
import re
from typing import TypeVar

import msgspec

T = TypeVar("T")
_PLAIN_EVENT = re.compile(rb"\ndata: (\{.*\})\n(?=\n)")


class EventSplitter:
    def __init__(self) -> None:
        self._rest: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        self._rest.append(chunk)
        if b"\n" not in chunk:
            return []
        text, events, data = b"".join(self._rest), [], self._data
        if not data and text.endswith(b"\n\n"):
            # The usual chunk: whole events, each with one line of data.
            found = _PLAIN_EVENT.findall(lined := b"\n" + text)
            if len(found) == lined.count(b"\ndata:") and b"error:" not in text:
                self._rest = []
                return found
        *lines, rest = text.split(b"\n")
        self._rest = [rest]
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif not line or line == b"\r":
                if event := b"\n".join(data).strip():
                    events.append(event)
                data.clear()
            elif line.startswith(b"error:"):  # llama.cpp
                data.append(b'{"type":"error","error":%s}' % line[6:])
        return events


def decode(decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    """Raises ValueError."""
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        # msgspec refuses half of a surrogate pair, and the other half may be in the next event.
        found: T = msgspec.convert(json.loads(data.decode(errors="replace")), decoder.type)
        return found
