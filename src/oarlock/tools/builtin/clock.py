"""CurrentTime. The system prompt holds no date, as that would cost the prompt cache."""

from datetime import datetime
from typing import Any

from oarlock.tools.builtin.base import Arguments, Builtin
from oarlock.tools.contract import ToolContext, ToolReply


class CurrentTime(Builtin[Arguments]):
    description = "Get today's date and the time. Use it before you reason about anything recent."
    arguments = Arguments
    read_only = True
    local = False

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        return ToolReply(datetime.now().astimezone().strftime("%A %Y-%m-%d %H:%M:%S %z"))
