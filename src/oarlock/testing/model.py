"""A scripted model that runs in the caller's process."""

import asyncio
import json
from collections.abc import AsyncIterator

from msgspec.structs import replace

from oarlock.models.calls import parse_call
from oarlock.models.contract import ModelRequest, Reply
from oarlock.models.failures import model_error
from oarlock.protocol.codec import well_formed
from oarlock.protocol.content import Block, TextBlock, ThinkingBlock, Usage
from oarlock.protocol.errors import ModelError
from oarlock.protocol.events import TextDelta, ThinkingDelta
from oarlock.testing.script import Cut, Fail, Player, Raw, Script, Turn, tokens, words


class ScriptedModel:
    """Pass it as `model=`. `requests` holds what it was asked, in order."""

    name = "scripted"

    def __init__(self, script: Script) -> None:
        self._player = Player(script)
        self.requests: list[ModelRequest] = []

    async def stream(self, request: ModelRequest) -> AsyncIterator[TextDelta | ThinkingDelta | Reply]:
        request = replace(request, messages=list(request.messages), tools=list(request.tools))
        self.requests.append(request)
        size = len(request.system) + sum(len(message.text) for message in request.messages)
        turn = await self._player.next(request, tokens(size))
        if isinstance(turn, Raw):
            raise ModelError("A Raw turn is bytes on a wire. Play it with ModelServer, not ScriptedModel.")
        said = turn if isinstance(turn, Turn) else Turn(turn.after_text)
        thinking, text = well_formed(said.thinking), well_formed(said.text)
        deltas: list[TextDelta | ThinkingDelta] = [*map(ThinkingDelta, words(thinking)), *map(TextDelta, words(text))]
        for delta in deltas:
            yield delta
            await asyncio.sleep(said.delay)
        if isinstance(turn, Turn):
            content: list[Block] = [ThinkingBlock(thinking)] if thinking else []
            content += [TextBlock(text)] if text else []
            for number, call in enumerate(turn.calls, 1):
                cut_short = turn.stop_reason == "max_tokens" and number == len(turn.calls)
                content.append(parse_call(call.id or "", call.name, call.arguments, cut_short=cut_short))
            yield Reply(tuple(content), turn.stop_reason or "end_turn", turn.usage or Usage(), cost_usd=0.0)
        elif isinstance(turn, Fail):
            body = json.dumps({"error": {"message": turn.message}})
            headers = {name.lower(): value for name, value in turn.headers.items()}
            raise model_error(turn.status, body, headers, request.messages, host="The scripted model")
        elif isinstance(turn, Cut):
            raise ModelError("The scripted model's stream ended before its reply did.", retryable=True)
        else:
            await asyncio.Event().wait()
