"""A model server that costs almost nothing, so that it does not compete with the client being measured.

It speaks Anthropic Messages. The prompt says `steps=N`; each reply streams DELTAS words and then calls `lookup`,
until the request holds N - 1 results. Prints its port, and ends when its stdin closes.
"""

import asyncio
import json
import re
import sys

DELTAS = 20


def event(kind, **fields):
    text = f"event: {kind}\ndata: {json.dumps({'type': kind, **fields}, separators=(',', ':'))}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(text), text)


def block(index, start, deltas):
    middle = b"".join(event("content_block_delta", index=index, delta=delta) for delta in deltas)
    return (
        event("content_block_start", index=index, content_block=start)
        + middle
        + event("content_block_stop", index=index)
    )


def reply(calls):
    message = {"id": "msg_1", "role": "assistant", "content": [], "usage": {"input_tokens": 10, "output_tokens": 1}}
    message |= {"type": "message", "model": "claude-sonnet-5-5"}
    call = {"type": "tool_use", "id": "toolu_STEP", "name": "lookup", "input": {}}
    arguments = [{"type": "input_json_delta", "partial_json": part} for part in ('{"n":', "STEP}")]
    parts = [
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
        event("message_start", message=message),
        block(0, {"type": "text", "text": ""}, [{"type": "text_delta", "text": "word "}] * DELTAS),
        block(1, call, arguments) if calls else b"",
        event(
            "message_delta", delta={"stop_reason": "tool_use" if calls else "end_turn"}, usage={"output_tokens": DELTAS}
        ),
        event("message_stop"),
    ]
    return b"".join(parts) + b"0\r\n\r\n"


CALLING, FINAL = reply(True), reply(False)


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
            steps, done = int(re.search(rb"steps=(\d+)", self.buffer)[1]), self.buffer.count(b'"tool_use_id"')
            # Four digits, so that the chunk sizes stay right.
            self.transport.write(CALLING.replace(b"STEP", b"%d" % (1000 + done)) if done < steps - 1 else FINAL)
            self.buffer.clear()
        return None


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
