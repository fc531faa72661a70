"""What a prompt goes through on its way into the log: its attachments, and the hooks that see it first."""

from collections.abc import Sequence

from msgspec.structs import replace

from oarlock.protocol.content import Block, TextBlock
from oarlock.protocol.errors import HookError
from oarlock.runners.hooks import HookInput, Hooks, filtered
from oarlock.runtime.context import kept
from oarlock.tools.contract import Attachment


async def submitted(
    text: str, files: Sequence[Attachment], hooks: Hooks, about: HookInput, blobs: dict[str, bytes]
) -> tuple[Block, ...]:
    """The message's content. Raises HookError with the reason if a hook stops it."""
    text, additions, refusal = await filtered(hooks, replace(about, event="UserPromptSubmit", prompt=text), "prompt")
    if refusal is not None or not (text.strip() or files):
        raise HookError(refusal or "A UserPromptSubmit hook left nothing of the prompt.")
    texts = [*([text] if text.strip() else []), *(f"\n\n{addition}" for addition in additions)]
    return (*(kept(file, blobs) for file in files), *map(TextBlock, texts))
