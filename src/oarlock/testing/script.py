"""What a scripted model says and does, one turn for each request."""

import inspect
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

from oarlock.protocol.content import StopReason, Usage


@dataclass(frozen=True, init=False)
class Call:
    """A tool call: `Call("Read", file_path="a.py")`. It gets a fresh id each time that it is played."""

    name: str
    arguments: str
    id: str | None = None

    def __init__(self, name: str, /, **input: Any) -> None:
        vars(self).update(name=name, arguments=json.dumps(input))

    @classmethod
    def raw(cls, name: str, arguments: str, *, id: str | None = None) -> Self:
        """A call with exactly this argument text, valid or not. `id=""` is a call with no id."""
        call = cls(name)
        vars(call).update(arguments=arguments, id=id)
        return call

    def with_id(self, id: str) -> Self:
        return self.raw(self.name, self.arguments, id=id)


@dataclass(frozen=True)
class Turn:
    """A whole reply. Its thinking and text are streamed a word at a time, `delay` seconds apart."""

    text: str = ""
    thinking: str = ""
    calls: Sequence[Call] = ()
    stop_reason: StopReason | None = None
    usage: Usage | None = None
    delay: float = 0.0
    #: Titles and URLs, as if the provider had searched the web.
    sources: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Fail:
    """An HTTP error; or, with `after_text`, a stream that gives that text and then an error event."""

    status: int = 529
    message: str = "Overloaded"
    after_text: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Cut:
    """A stream that gives this text and then loses its connection."""

    after_text: str = ""


@dataclass(frozen=True)
class Stall:
    """A stream that gives this text and then stays open and silent."""

    after_text: str = ""


@dataclass(frozen=True)
class Raw:
    """Exactly these bytes, from a `ModelServer`. Each chunk is written by itself, `delay` seconds apart."""

    chunks: Sequence[bytes]
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=lambda: {"content-type": "text/event-stream"})
    delay: float = 0.0


Action: TypeAlias = Turn | Fail | Cut | Stall | Raw
Entry: TypeAlias = str | Call | Sequence[Call] | Action | Callable[[Any], Any]
Script: TypeAlias = Iterable[Entry] | Callable[[Any], Any]


class Player:
    """Hands out a script's turns in order."""

    def __init__(self, script: Script) -> None:
        if isinstance(script, str):
            raise TypeError(f"A script is a list of turns, not one string. Write [{script!r}].")
        self._always = script if callable(script) else None
        self._left = deque(() if callable(script) else map(_checked, script))
        self._length = len(self._left)

    async def next(self, request: Any, input_tokens: int) -> Action:
        """The next turn. A `Turn` comes back with its ids, stop reason and usage filled in."""
        if self._always is None and not self._left:
            return Fail(400, f"The script has run out: all {self._length} of its turns are used. Add a turn")
        entry = self._always or self._left.popleft()
        while callable(entry):
            answer = entry(request)
            entry = _checked(await answer if inspect.isawaitable(answer) else answer)
        if not isinstance(entry, Turn):
            return entry
        size = len(entry.text) + len(entry.thinking) + sum(len(call.arguments) for call in entry.calls)
        return replace(
            entry,
            calls=[c.with_id(f"call_{os.urandom(8).hex()}") if c.id is None else c for c in entry.calls],
            stop_reason=entry.stop_reason or ("tool_use" if entry.calls else "end_turn"),
            usage=entry.usage or Usage(input_tokens, tokens(size)),
        )


def _checked(entry: object) -> Action | Callable[[Any], Any]:
    if isinstance(entry, str):
        return Turn(entry)
    if isinstance(entry, Call):
        return Turn(calls=[entry])
    if isinstance(entry, list | tuple) and all(isinstance(call, Call) for call in entry):
        return Turn(calls=entry)
    if isinstance(entry, Action) or callable(entry):
        return entry
    raise TypeError(f"{entry!r} is not a turn. Use a str, Call, list of Calls, Turn, Fail, Cut, Stall or function.")


def tokens(size: int) -> int:
    """A scripted model counts four bytes as a token."""
    return size // 4 + 1


def words(text: str) -> list[str]:
    """The deltas that `text` is streamed in."""
    return re.findall(r"\S+\s*|\s+", text)
