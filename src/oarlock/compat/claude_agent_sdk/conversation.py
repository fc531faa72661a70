"""One session, whose prompts run one after the other and whose messages wait in a queue for whoever reads them."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from oarlock import Answer, Attachment, Event, NotFoundError, OarlockError, Runtime, Session, create_agent
from oarlock.compat.claude_agent_sdk.errors import ClaudeSDKError, CLIConnectionError, ResultError, UnsupportedError
from oarlock.compat.claude_agent_sdk.guards import Guards
from oarlock.compat.claude_agent_sdk.hooks import Hooks
from oarlock.compat.claude_agent_sdk.ids import seq_of, session_of, session_uuid
from oarlock.compat.claude_agent_sdk.messages import ConversationResetMessage, Json, Message
from oarlock.compat.claude_agent_sdk.native import native_options
from oarlock.compat.claude_agent_sdk.options import ClaudeAgentOptions
from oarlock.compat.claude_agent_sdk.settings import Settings
from oarlock.compat.claude_agent_sdk.tools import attachment_of
from oarlock.compat.claude_agent_sdk.turn import Known, Turn
from oarlock.protocol.events import Result

#: What is left of a budget that is used up. The runtime takes none of 0.
_NOTHING = 1e-9


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except OarlockError as error:
        raise CLIConnectionError(str(error)) from error


class Conversation:
    session: Session

    def __init__(self, options: ClaudeAgentOptions) -> None:
        self.settings, self.known = Settings(replace(options)), Known()
        self._hooks = Hooks(self.settings)
        self._guards = Guards(self.settings, self._hooks)
        #: It ends on None.
        self.messages: asyncio.Queue[Message | Exception | None] = asyncio.Queue()
        self._prompts: asyncio.Queue[Json | None] = asyncio.Queue()
        self._spent_before, self._interrupted = 0.0, False
        #: The runtime's options, and those settings that can change as they were when it was made.
        self._native: Json = {}
        self._made_from: object = None
        #: Set while no turn is running, and while one is that has been logged.
        self.idle, self._begun = asyncio.Event(), asyncio.Event()

    async def open(self) -> None:
        given = self.settings.given
        if given.session_id and (given.resume or given.continue_conversation):
            raise UnsupportedError("session_id together with resume or continue_conversation")
        if given.resume_session_at and not given.resume:
            raise ClaudeSDKError("resume_session_at needs resume.")
        with translated_errors():
            id = await self._earlier() if given.resume or given.continue_conversation else None
            self.session = create_agent(resume=id, id=session_of(given.session_id) if given.session_id else "")
            self._configure()
        self._spent_before = self.known.spending.total
        self.idle.set()
        self._task = asyncio.create_task(self._serve())

    async def _earlier(self) -> str | None:
        given = self.settings.given
        async with Runtime() as rt:
            try:
                id = session_of(given.resume) if given.resume else await rt.latest_session(self.settings.cwd)
                if id is None:
                    return None
                id = (await rt.sessions.get(id)).id
            except NotFoundError:
                why = f"No conversation found with session ID: {given.resume}"
                raise ResultError(why, {"subtype": "error_during_execution", "errors": [why]}, 1) from None
            async for event in rt.events(id):
                self.known.learn(event)
            self.known.notices.clear()
            at = seq_of(id, given.resume_session_at) if given.resume_session_at else None
            if given.fork_session:
                return (await rt.sessions.fork(id, at=at)).id
            if at is not None:
                await rt.sessions.rewind(id, at=at)
            return id

    def _configure(self) -> None:
        """The budget is for all turns, and the runtime's is for one."""
        budget, spent = self.settings.given.max_budget_usd, self.known.spending.total - self._spent_before
        self._hooks.session_id = self.session.id
        left = None if budget is None else max(budget - spent, _NOTHING)
        now = self.settings.rules, self.settings.mode, self.settings.model, self.settings.folders
        if now != self._made_from:
            self._native, self._made_from = native_options(self.settings), deepcopy(now)
        options: Json = {**self._native, "hooks": self._guards.native(), "max_budget_usd": left}
        self.session.configure(**options)

    def say(self, message: Json | None) -> None:
        """None means that there will be no more."""
        self._prompts.put_nowait(message)

    async def _serve(self) -> None:
        try:
            while (message := await self._prompts.get()) is not None:
                self.idle.clear()
                try:
                    with translated_errors():
                        await self._turn(message)
                except Exception as error:
                    self.messages.put_nowait(error)
                finally:
                    self._interrupted = False
                    self._begun.clear()
                    self.idle.set()
        finally:
            self.messages.put_nowait(None)

    async def _turn(self, message: Json) -> None:
        content = _content_of(message)
        text, files = _parts_of(content)
        self._guards.begin_turn()
        self._configure()
        command, _, rest = ("", "", "") if self.settings.given.verbatim_prompts else text.strip().partition(" ")
        if (
            re.fullmatch(r"/[\w-]+", command)
            and Path(self.settings.cwd, ".claude/commands", f"{command[1:]}.md").exists()
        ):
            raise UnsupportedError(f"the custom command {command}", "Send its text, or make it a skill.")
        if command == "/clear":
            before = session_uuid(self.session.id)
            await self.session.clear()
            self.messages.put_nowait(ConversationResetMessage(session_uuid(self.session.id), str(uuid4()), before))
        turn = Turn(self.session.id, self.settings, self._guards, self.known, content)
        if command == "/clear":
            return self._put(turn, Result("success"))
        if command == "/compact":
            result = await self.session.compact(rest)
            async with Runtime() as rt:
                async for event in rt.events(result.run_id):
                    self._put(turn, event)
            return None
        async with self.session.query(text, attachments=files) as stream:
            async for event in stream:
                self._put(turn, event)
                if event.type == "request_opened":
                    await stream.answer(event.request.id, self._answer(event.request.kind, event.request.question))
                if not self._begun.is_set():
                    self._begun.set()
                    if self._interrupted:
                        await self.session.interrupt()
        return None

    def _put(self, turn: Turn, event: Event) -> None:
        inner = event.event if event.type == "child" else event
        if inner.type == "tool_result" and isinstance(place := inner.state.get("cwd"), str):
            self._guards.places[inner.session_id] = place
        for message in turn.translate(event):
            self.messages.put_nowait(message)

    def _answer(self, kind: str, question: str) -> Answer:
        """`can_use_tool` has been asked by now."""
        if kind != "question":
            return Answer("allow" if kind == "plan" else "deny")
        said: Any = self._guards.answers.get(question) or ""
        text = ", ".join(map(str, said)) if isinstance(said, list) else str(said)
        return Answer("reply" if text.strip() else "deny", text)

    async def interrupt(self) -> None:
        """The turn that is running, or about to. The prompts behind it go on."""
        if self._begun.is_set():
            with translated_errors():
                await self.session.interrupt()
        elif not (self.idle.is_set() and self._prompts.empty()):
            self._interrupted = True

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self.messages.put_nowait(None)
        await self.session.close()


def _content_of(message: Json) -> Any:
    match message:
        case {"message": {"content": str() | list() as content}} if message.get("type", "user") == "user":
            return content
    shape = '{"type": "user", "message": {"role": "user", "content": ...}}'
    raise ClaudeSDKError(f"A streamed prompt is {shape}, not {message!r:.200}.")


def _parts_of(content: str | list[Json]) -> tuple[str, list[Attachment]]:
    texts, files = list[str](), list[Attachment]()
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        match block:
            case {"type": "text", "text": str(text)} | {"source": {"type": "text", "data": str(text)}}:
                texts.append(text)
            case {"source": {"type": "base64", "data": str(data)}}:
                try:
                    files.append(attachment_of(data))
                except ValueError as error:
                    raise ClaudeSDKError(f"Cannot attach the {block.get('type')}: {error}.") from None
            case _:
                raise UnsupportedError(f"the block {block!r:.100} in a prompt", "Give text, or a file in base64.")
    return "\n\n".join(texts), files
