"""What a wire format has to provide, and the encoding of a history one message at a time."""

import base64
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from oarlock.models.contract import ModelRequest, Reply
from oarlock.models.endpoint import Endpoint
from oarlock.models.schemas import enforceable
from oarlock.protocol.codec import encode
from oarlock.protocol.content import FileBlock, Message, files_in

Json = dict[str, Any]
Blobs = Mapping[str, bytes]
#: The last wire messages may still be merged into, or carry a cache marker, so they are not yet kept as bytes.
_OPEN = 3
#: Below the size from which an allocation takes fresh pages from the system.
_PIECE_BYTES = 96 * 1024


class ReportedError(Exception):
    """An error event in a stream. Its argument is the event's JSON."""


class Reader:
    """Builds one reply from a stream's events. Malformed ones raise ValueError, LookupError or TypeError."""

    def __init__(self, tool_names: Callable[[str], str]) -> None:
        self.own_name = tool_names
        self.deltas: list[tuple[Literal["text", "thinking"], str]] = []
        #: The reply is whole.
        self.complete = False
        #: No more events will come.
        self.closed = False

    def feed(self, data: bytes) -> None:
        raise NotImplementedError

    def reply(self) -> Reply:
        raise NotImplementedError


class Wire:
    path: str
    reader: type[Reader]
    history_key = "messages"

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.endpoint.key}"} if self.endpoint.key else {}

    def settings(self, request: ModelRequest) -> Json:
        """The request's body, but for its history."""
        raise NotImplementedError

    def output_schema(self, request: ModelRequest) -> Json | None:
        """`schema` and `strict`, where it can be enforced. A local server's grammar would rule out tool calls."""
        own = re.match(r"claude-|gpt-(?!oss)|o\d", self.endpoint.id)
        fit = request.output_schema and (own or not request.tools) and enforceable(request.output_schema)
        return {"schema": fit[0], "strict": fit[1]} if fit else None

    def opening(self, request: ModelRequest) -> list[Json]:
        """What goes before the first message."""
        return []

    def add(self, tail: list[Json], message: Message, blobs: Blobs) -> None:
        """Add a message to the end of the wire history, or merge it into the last entry."""
        raise NotImplementedError

    def final(self, entry: Json) -> Json:
        """An entry as it is sent."""
        return entry

    def marked(self, tail: list[Json]) -> list[Json]:
        """A copy of the last entries with cache markers."""
        return tail

    async def body(self, request: ModelRequest) -> list[bytes]:
        """In pieces."""
        state: _Encoded | None = request.cache.get("encoded")
        if state is None or not state.precedes(self, request):
            state = request.cache["encoded"] = _Encoded(self, request)
        for message in request.messages[len(state.messages) :]:
            blobs = {file.blob: await request.load_blob(file.blob) for file in files_in(message)}
            self.add(state.tail, message, blobs)
            state.messages.append(message)
            while len(state.tail) > _OPEN:
                state.closed += encode(self.final(state.tail.pop(0))) + b","
                if len(state.closed) >= _PIECE_BYTES:
                    state.pieces.append(bytes(state.closed))
                    state.closed.clear()
        end = encode([*map(self.final, self.marked(state.tail))])[1:]
        return [*state.pieces, b"".join((state.closed, end, b"}"))]


class _Encoded:
    """The part of a run's requests that no longer changes."""

    def __init__(self, wire: Wire, request: ModelRequest) -> None:
        self._basis = self._basis_of(wire, request)
        self.messages: list[Message] = []
        self.pieces: list[bytes] = []
        self.closed = bytearray(b'%s,"%s":[' % (encode(wire.settings(request))[:-1], wire.history_key.encode()))
        self.tail = wire.opening(request)

    @staticmethod
    def _basis_of(wire: Wire, request: ModelRequest) -> object:
        return (
            wire,
            request.system,
            request.tools,
            request.effort,
            request.thinking_tokens,
            request.max_tokens,
            request.output_schema,
        )

    def precedes(self, wire: Wire, request: ModelRequest) -> bool:
        return (
            self._basis == self._basis_of(wire, request)
            and len(self.messages) <= len(request.messages)
            and all(map(operator.is_, self.messages, request.messages))
        )


def with_markers(tail: Sequence[Json]) -> list[Json]:
    """Mark the end of this request and of the one before, which the provider only looks a short way back for."""
    marked = list(tail)
    replies = [index for index, entry in enumerate(tail) if entry["role"] == "assistant"]
    for index in {len(tail) - 1, *(index - 1 for index in replies[-1:] if index)}:
        if marked[index]["role"] != "assistant":
            *rest, last = marked[index]["content"]
            marked[index] = marked[index] | {"content": [*rest, last | {"cache_control": {"type": "ephemeral"}}]}
    return marked


def labelled(file: FileBlock, blobs: Blobs) -> str:
    return f"<file name={encode(file.name).decode()}>\n{blobs[file.blob].decode(errors='replace')}\n</file>"


def in_base64(file: FileBlock, blobs: Blobs) -> str:
    return base64.b64encode(blobs[file.blob]).decode()


def data_url(file: FileBlock, blobs: Blobs) -> str:
    return f"data:{file.media_type};base64,{in_base64(file, blobs)}"


def result_text(text: str, is_error: bool = False) -> str:
    """Providers refuse an empty result. `is_error` is for those that have no flag for it."""
    text = text if text.strip() else "(no output)"
    return f"Error: {text}" if is_error else text
