"""`query` and `ClaudeSDKClient`."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing
from dataclasses import asdict
from typing import Any, NoReturn, Self

from oarlock.compat.claude_agent_sdk.conversation import Conversation, translated_errors
from oarlock.compat.claude_agent_sdk.errors import ClaudeSDKError, CLIConnectionError, ResultError, UnsupportedError
from oarlock.compat.claude_agent_sdk.ids import seq_of
from oarlock.compat.claude_agent_sdk.messages import Json, Message, ResultMessage
from oarlock.compat.claude_agent_sdk.options import ClaudeAgentOptions, PermissionMode
from oarlock.compat.claude_agent_sdk.settings import checked_mode

Prompt = str | AsyncIterable[Json]


class ClaudeSDKClient:
    """A conversation that takes prompts until it is disconnected."""

    def __init__(self, options: ClaudeAgentOptions | None = None, transport: Any = None) -> None:
        if transport is not None:
            raise UnsupportedError("a transport", "There is no subprocess to talk to.")
        self.options = options or ClaudeAgentOptions()
        self._open: Conversation | None = None
        self._feeding: asyncio.Task[None] | None = None

    @property
    def _conversation(self) -> Conversation:
        if self._open is None:
            raise CLIConnectionError("Not connected. Call connect() first.")
        return self._open

    async def connect(self, prompt: Prompt | None = None) -> None:
        await self._connect(prompt, last=False)

    async def _connect(self, prompt: Prompt | None, *, last: bool) -> None:
        await self.disconnect()
        await (conversation := Conversation(self.options)).open()
        self._open = conversation

        async def feed() -> None:
            try:
                if prompt is not None:
                    await self.query(prompt)
            except Exception as error:
                conversation.messages.put_nowait(error)
            if last:
                conversation.say(None)

        if isinstance(prompt, AsyncIterable):
            self._feeding = asyncio.create_task(feed())
        else:
            await feed()

    async def query(self, prompt: Prompt, session_id: str = "default") -> None:
        """Returns once it is queued. As in the package, `session_id` does not make another conversation."""
        conversation = self._conversation
        if isinstance(prompt, str):
            conversation.say({"message": {"content": prompt}})
        else:
            async for message in prompt:
                conversation.say(message)

    async def receive_messages(self) -> AsyncIterator[Message]:
        queue = self._conversation.messages
        while (message := await queue.get()) is not None:
            if isinstance(message, Exception):
                raise message
            yield message
        queue.put_nowait(None)  # For any other reader.

    async def receive_response(self) -> AsyncIterator[Message]:
        """Through the next ResultMessage."""
        async with aclosing(self.receive_messages()) as received:  # type: ignore[type-var]
            async for message in received:
                yield message
                if isinstance(message, ResultMessage):
                    return

    async def interrupt(self) -> None:
        await self._conversation.interrupt()

    async def set_model(self, model: str | None = None) -> None:
        """From the next turn on."""
        self._conversation.settings.model = model

    async def set_permission_mode(self, mode: PermissionMode) -> Json:
        self._conversation.settings.mode = checked_mode(mode)
        return {"mode": mode}

    async def rewind_files(self, user_message_id: str) -> None:
        """Undo the edits since that message. The conversation stays."""
        conversation = self._conversation
        if not conversation.settings.given.enable_file_checkpointing:
            raise ClaudeSDKError("rewind_files needs enable_file_checkpointing=True.")
        await conversation.idle.wait()
        with translated_errors():
            done = await conversation.session.rewind(at=seq_of(conversation.session.id, user_message_id), files="only")
        if done.kept:
            left = "; ".join(f"{path}, as {why}" for path, why in done.kept.items())
            raise ClaudeSDKError(f"The other files were put back, but not {left}.")

    async def get_mcp_status(self) -> Json:
        return {"mcpServers": self._conversation.known.servers(self._conversation.settings)}

    async def get_server_info(self) -> Json:
        commands = [{"name": name} for name in ("compact", "clear")]
        return {"commands": commands, "output_style": "default", "model": self._conversation.settings.model}

    async def reconnect_mcp_server(self, server_name: str) -> NoReturn:
        raise UnsupportedError("reconnect_mcp_server", "A server that has died is started again at its next call.")

    async def toggle_mcp_server(self, server_name: str, enabled: bool) -> NoReturn:
        raise UnsupportedError("toggle_mcp_server", "Resume the session with other mcp_servers.")

    async def stop_task(self, task_id: str) -> NoReturn:
        raise UnsupportedError("stop_task", "Use interrupt.")

    async def get_context_usage(self) -> NoReturn:
        raise UnsupportedError("get_context_usage", "The last AssistantMessage has its `usage`.")

    async def disconnect(self) -> None:
        """A turn that is still running is cancelled."""
        conversation, self._open = self._open, None
        if self._feeding:
            self._feeding.cancel()
        if conversation:
            await conversation.close()

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, *exc: object) -> None:
        await self.disconnect()


async def query(
    *, prompt: Prompt, options: ClaudeAgentOptions | None = None, transport: Any = None
) -> AsyncIterator[Message]:
    """One prompt, or a stream of them. If the last result is an error, ResultError is raised after it."""
    client, last = ClaudeSDKClient(options, transport), None
    try:
        await client._connect(prompt, last=True)
        async for message in client.receive_messages():
            last = message if isinstance(message, ResultMessage) else last
            yield message
    finally:
        await client.disconnect()
    if last and last.is_error:
        raise ResultError("; ".join(last.errors or [last.result or last.subtype]), asdict(last), 1)
