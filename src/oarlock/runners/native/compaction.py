"""Compaction: a summary in place of the history, with the task and the open to-dos kept word for word."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from oarlock.models.contract import ModelRequest, Reply
from oarlock.protocol.codec import encode
from oarlock.protocol.content import Message, TextBlock, files_in, text_of, with_file_names
from oarlock.protocol.errors import ContextFullError, ModelError
from oarlock.protocol.events import Compacted, Notice, Spent
from oarlock.protocol.fold import Transcript
from oarlock.runners.hooks import advice
from oarlock.runners.limits import context_window
from oarlock.runners.native import prompts
from oarlock.runners.native.step import Caller
from oarlock.tools.builtin.planning import open_todos

#: Shares of the window: where compaction starts, and the least that it must be able to free.
FULL_AT = 0.8
WORTH_FREEING = 0.15
#: Fewer than most text has, so that estimates err on the large side.
CHARS_PER_TOKEN = 3
MEDIA_TOKENS = 1600
ASSUMED_WINDOW = 100_000
MAX_PIECES = 8
SMALLEST_PIECE = 1000


async def is_nearly_full(caller: Caller) -> bool:
    log, window = caller.ctx.transcript, await context_window(caller.ctx, caller.model)
    if window is None or _estimate(log) < FULL_AT * window:
        return False
    # Otherwise a large prefix or summary would be compacted again at every step.
    freed = log.history[1 : len(log.history) - _unanswered(log)]
    return sum(map(_tokens, freed)) >= WORTH_FREEING * window


async def compact(caller: Caller, trigger: Literal["auto", "manual", "refused"], wishes: str = "") -> bool:
    """False if there is nothing to summarise."""
    ctx, log = caller.ctx, caller.ctx.transcript
    kept, before = _unanswered(log), _estimate(log)
    if not (old := log.history[: len(log.history) - kept]):
        return False
    texts, failures = await advice(ctx.agent.hooks, ctx.hook_input("PreCompact", trigger=trigger, prompt=wishes))
    if failures:
        await caller.emit(*map(Notice, failures))
    window = await context_window(ctx, caller.model) or ASSUMED_WINDOW
    window = min(window, before) if trigger == "refused" else window
    room = roomy = min(max(window // 3, 500), 40_000)
    ask = prompts.summary_request(room // 8, [wishes, *texts])
    summary = await _in_place(caller, ask) if trigger != "refused" and before < window else ""
    if not summary:
        summary, room = await _in_pieces(caller, ask, old, window, room)
    staying = [with_file_names(message) for message in log.history[len(old) :]]
    asked = log.prompts[:1] + log.prompts[min(log.run.first_prompt, len(log.prompts) - 1) :]
    task = [prompt for prompt in dict.fromkeys(asked) if prompt not in staying]
    text = prompts.after_compaction(
        task=_shared_out(task, window if room == roomy else 2 * room),
        summary=_clipped(summary, room),
        todos=open_todos(log.tool_state),
        latest=_clipped(_flat(old[-2:], room), room) if old[-1].role == "tool" else "",
    )
    await caller.emit(Compacted(text, kept, trigger, before))
    return True


def _shared_out(texts: Sequence[str], room: int) -> list[str]:
    """Only the longest are cut, and only if all of them together do not fit."""
    left, most = room, room
    for index, size in enumerate(sizes := sorted(map(len, texts))):
        if size > (most := left // (len(sizes) - index)):
            break
        left -= size
    return [_clipped(text, most) for text in texts]


def _unanswered(log: Transcript) -> int:
    """How many of this run's messages to the model end the history. They stay as they are."""
    count, most = 0, min(len(log.history), len(log.messages) - log.run.start)
    while count < most and (last := log.messages[-1 - count]).role == "user" and last == log.history[-1 - count]:
        count += 1
    return count


def _estimate(log: Transcript) -> int:
    counted, covered = log.counted
    if not counted and log.prefix:
        counted = len(encode(log.prefix)) // CHARS_PER_TOKEN
    return counted + sum(map(_tokens, log.history[covered:]))


def _tokens(message: Message) -> int:
    files = (
        file.size // CHARS_PER_TOKEN if file.media_type == "text/plain" else MEDIA_TOKENS for file in files_in(message)
    )
    return len(encode(message)) // CHARS_PER_TOKEN + sum(files)


async def _in_place(caller: Caller, ask: str) -> str:
    """Ask at the end of the conversation itself, which is in the prompt cache."""
    try:
        reply = await caller.ask(partial(caller.request, [Message("user", (TextBlock(ask),))]))
    except ContextFullError:
        return ""
    summary = await _paid(caller, reply)
    return summary if reply.stop_reason in ("end_turn", "max_tokens") else ""


async def _in_pieces(caller: Caller, ask: str, old: Sequence[Message], window: int, room: int) -> tuple[str, int]:
    """For a history that is too long to send: as text, a piece at a time. A refusal shrinks the pieces and `room`."""
    size = max(window * CHARS_PER_TOKEN // 2, SMALLEST_PIECE)
    rest, summary = _flat(old, size // 2), ""

    async def request() -> ModelRequest:
        text = prompts.summary_piece(_clipped(summary, room), rest[:size], ask)
        messages = [Message("user", (TextBlock(text),))]
        return ModelRequest(
            system=prompts.SUMMARISER, messages=messages, tools=(), summary=True, load_blob=caller.ctx.load_blob
        )

    while rest:
        rest = _clipped(rest, size * MAX_PIECES)
        try:
            summary = await _paid(caller, await caller.ask(request)) or summary
            rest = rest[size:]
        except ContextFullError:
            if size == SMALLEST_PIECE:
                raise
            size = max(min(size, len(rest)) // 2, SMALLEST_PIECE)
            room = min(room, size // 2)
    if not summary:
        raise ModelError("The conversation must be compacted, and the model gave no summary of it.")
    return summary, room


async def _paid(caller: Caller, reply: Reply) -> str:
    await caller.emit(Spent("compaction", caller.model.name, reply.usage, reply.cost_usd))
    return "" if reply.stop_reason == "refusal" else text_of(reply.content).strip()


def _flat(messages: Sequence[Message], most: int) -> str:
    lines = []
    for message in messages:
        for block in message.content:
            if block.type == "text":
                lines.append(f"{message.role}: {_clipped(block.text, most)}")
            elif block.type == "tool_call":
                lines.append(f"call of {block.name}: {_clipped(encode(block.input).decode(), most // 2)}")
            elif block.type == "tool_result":
                lines.append(f"{'error' if block.is_error else 'result'}: {_clipped(block.text, most)}")
        lines += [f"attached: {file.name}" for file in files_in(message)]
    return "\n".join(lines)


def _clipped(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    half = max(most // 2 - 10, 1)
    return f"{text[:half]}\n[... cut ...]\n{text[-half:]}"
