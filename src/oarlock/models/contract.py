"""What the loop asks of a model. Any object that fits `Model` can be passed as `model=`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from msgspec import Struct

from oarlock.protocol.content import Block, Message, StopReason, ToolSpec, Usage
from oarlock.protocol.events import TextDelta, ThinkingDelta
from oarlock.protocol.spec import Effort


class ModelRequest(Struct, frozen=True, kw_only=True):
    """One step's input.

    `messages` may hold user messages in a row, and assistant messages with nothing that a given provider takes.
    `cache` is one dict for all the steps of a run, where a model may keep what it has already encoded. A message
    that has not changed is the same object from step to step.
    """

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    load_blob: Callable[[str], Awaitable[bytes]]
    effort: Effort | None = None
    thinking_tokens: int | None = None
    max_tokens: int | None = None
    #: The system prompt asks for this already; a model that can enforce it should.
    output_schema: dict[str, Any] | None = None
    #: Let the provider search the web. Only Oarlock's own models are asked to.
    web_search: bool = False
    #: It asks for a summary of the conversation, and not for the next reply.
    summary: bool = False
    #: For a subagent: the ids of the calls that led to it, from the top.
    origin: tuple[str, ...] = ()
    cache: dict[str, Any] = {}


class Source(NamedTuple):
    title: str
    url: str


class Reply(Struct, frozen=True):
    """A whole reply. The loop gives an id to each call whose own is empty or was used before."""

    content: tuple[Block, ...]
    stop_reason: StopReason = "end_turn"
    usage: Usage = Usage()
    cost_usd: float | None = None
    notices: tuple[str, ...] = ()
    sources: tuple[Source, ...] = ()
    searches: int = 0


@runtime_checkable
class Model(Protocol):
    """What the native loop calls. `stream` yields deltas, and then one Reply."""

    @property
    def name(self) -> str:
        """What the log calls this model."""

    def stream(self, request: ModelRequest) -> AsyncIterator[TextDelta | ThinkingDelta | Reply]:
        """Make one attempt: yield deltas and then one `Reply`, or raise `ModelError`. The loop does the retrying."""
