"""One model reply as the package's messages: one for each block, and with partial messages the stream around them."""

import json
from collections.abc import Callable, Iterator

from oarlock import Usage
from oarlock.compat.claude_agent_sdk import messages
from oarlock.compat.claude_agent_sdk.messages import ContentBlock, Json, Message, TextBlock, ThinkingBlock, ToolUseBlock
from oarlock.compat.claude_agent_sdk.shapes import input_of, model_of, usage_of
from oarlock.protocol import events


def blocks_of(event: events.AssistantMessage) -> Iterator[ContentBlock]:
    for block in event.content:
        if block.type == "text":
            yield TextBlock(block.text)
        elif block.type == "thinking":
            yield ThinkingBlock(block.text, (block.opaque or {}).get("signature", ""))
        elif block.type == "tool_call":
            yield ToolUseBlock(block.id, block.name, input_of(block.name, block.input))


class Reply:
    """The stream is made from the log's deltas, so it is the same for every provider."""

    def __init__(self, session_id: str, model: str, uuid: Callable[[], str], parent: str | None = None) -> None:
        self._session_id, self._model, self._uuid, self._parent = session_id, model_of(model), uuid, parent
        self._id, self._usage = f"msg_{uuid().replace('-', '')}", Usage()
        self._index, self._open, self._parts = -1, "", list[str]()
        self._streamed: set[type] = set()

    def message(self, block: ContentBlock) -> Message:
        return messages.AssistantMessage(
            [block],
            self._model,
            self._parent,
            usage=usage_of(self._usage),
            message_id=self._id,
            session_id=self._session_id,
            uuid=self._uuid(),
        )

    def whole(self, event: events.AssistantMessage) -> list[Message]:
        self._model, self._usage = model_of(event.model) or self._model, event.usage
        return list(map(self.message, blocks_of(event)))

    def delta(self, kind: str, text: str) -> Iterator[Message]:
        if kind != self._open:
            yield from self._close()
            yield from self._begin({"type": kind, kind: "", **({"signature": ""} if kind == "thinking" else {})})
            self._open = kind
        self._parts.append(text)
        yield self._event("content_block_delta", index=self._index, delta={"type": f"{kind}_delta", kind: text})

    def end(self, event: events.AssistantMessage | None) -> Iterator[Message]:
        """With no event, the reply was withdrawn."""
        self._usage = event.usage if event else self._usage
        yield from self._close(kept=event is not None)
        for block in [block for block in blocks_of(event) if type(block) not in self._streamed] if event else ():
            if isinstance(block, ToolUseBlock):
                yield from self._begin({"type": "tool_use", "id": block.id, "name": block.name, "input": {}})
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block.input)}
                yield self._event("content_block_delta", index=self._index, delta=delta)
                yield from (self.message(block), self._event("content_block_stop", index=self._index))
            elif isinstance(block, TextBlock | ThinkingBlock):
                kind, text = ("text", block.text) if isinstance(block, TextBlock) else ("thinking", block.thinking)
                yield from self.delta(kind, text)
                yield from self._close()
        if self._index >= 0:
            reason = event.stop_reason if event and event.stop_reason != "cancelled" else None
            yield self._event("message_delta", delta={"stop_reason": reason}, usage=usage_of(self._usage))
            yield self._event("message_stop")

    def _event(self, type: str, **fields: object) -> Message:
        return messages.StreamEvent(self._uuid(), self._session_id, {"type": type, **fields}, self._parent)

    def _begin(self, block: Json) -> Iterator[Message]:
        if self._index < 0:
            about = {"id": self._id, "type": "message", "role": "assistant", "model": self._model, "content": []}
            yield self._event("message_start", message=about | {"usage": usage_of(self._usage)})
        self._index += 1
        yield self._event("content_block_start", index=self._index, content_block=block)

    def _close(self, *, kept: bool = True) -> Iterator[Message]:
        if self._open:
            text, self._parts = "".join(self._parts), []
            block = TextBlock(text) if self._open == "text" else ThinkingBlock(text, "")
            self._streamed.add(type(block))
            self._open = ""
            yield from [self.message(block)] * kept
            yield self._event("content_block_stop", index=self._index)
