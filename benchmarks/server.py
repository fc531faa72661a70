"""A model server that costs almost nothing, so that it does not compete with the client being measured.

It speaks Anthropic Messages and Chat Completions. The prompt says `steps=N`; each reply streams DELTAS words and then
calls `lookup`, until the request holds N - 1 results. Prints its port, and ends when its stdin closes.
"""

import asyncio
import json
import re
import sys

DELTAS = 20
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
ARGUMENTS = '{"n":', "STEP}"


def chunk(text):
    return b"%x\r\n%s\r\n" % (len(text), text.encode())


def event(kind, **fields):
    return chunk(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields}, separators=(',', ':'))}\n\n")


def block(index, start, deltas):
    yield event("content_block_start", index=index, content_block=start)
    yield from (event("content_block_delta", index=index, delta=delta) for delta in deltas)
    yield event("content_block_stop", index=index)


def messages(calls):
    message = {"id": "msg_STEP", "role": "assistant", "content": [], "usage": {"input_tokens": 10, "output_tokens": 1}}
    yield event("message_start", message=message | {"type": "message", "model": "claude-sonnet-5-5"})
    yield from block(0, {"type": "text", "text": ""}, [{"type": "text_delta", "text": "word "}] * DELTAS)
    if calls:
        call = {"type": "tool_use", "id": "toolu_STEP", "name": "lookup", "input": {}}
        yield from block(1, call, [{"type": "input_json_delta", "partial_json": part} for part in ARGUMENTS])
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield event("message_delta", delta=stop, usage={"output_tokens": DELTAS})
    yield event("message_stop")


def completions(calls):
    def data(*choices, **more):
        fields = {"id": "chat_STEP", "object": "chat.completion.chunk", "created": 1, "model": "gpt-5"}
        return chunk(f"data: {json.dumps({**fields, 'choices': choices, **more}, separators=(',', ':'))}\n\n")

    deltas = [{"role": "assistant"}, *[{"content": "word "}] * DELTAS]
    if calls:
        opening = {"id": "call_STEP", "type": "function", "function": {"name": "lookup", "arguments": ""}}
        parts = [opening, *({"function": {"arguments": part}} for part in ARGUMENTS)]
        deltas += [{"tool_calls": [{"index": 0, **part}]} for part in parts]
    yield from (data({"index": 0, "delta": delta, "finish_reason": None}) for delta in deltas)
    yield data({"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"})
    yield data(usage={"prompt_tokens": 10, "completion_tokens": DELTAS, "total_tokens": 10 + DELTAS})
    yield chunk("data: [DONE]\n\n")


#: What marks a tool's result in a request, the final reply, and the one that calls.
MESSAGES, COMPLETIONS = (
    (mark, *(b"".join([HEAD, *wire(calls), chunk("")]) for calls in (False, True)))
    for mark, wire in ((b'"tool_use_id"', messages), (b'"tool_call_id"', completions))
)


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer = transport, bytearray()

    def data_received(self, data):
        self.buffer += data
        head = self.buffer.find(b"\r\n\r\n")
        if head > 0 and not self.buffer.startswith(b"POST"):  # Claude Code opens its connection with a HEAD.
            self.transport.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
            return self.buffer.clear()
        length = head > 0 and int(re.search(rb"(?i)content-length: *(\d+)", self.buffer)[1])
        if length and len(self.buffer) == head + 4 + length:
            mark, final, calling = COMPLETIONS if self.buffer.startswith(b"POST /v1/chat") else MESSAGES
            steps, done = int(re.search(rb"steps=(\d+)", self.buffer)[1]), self.buffer.count(mark)
            # Four digits, so that the chunk sizes stay right.
            self.transport.write((calling if done < steps - 1 else final).replace(b"STEP", b"%d" % (1000 + done)))
            self.buffer.clear()
        return None


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
