"""A prompt and its attachments, checked before a run starts."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from oarlock.protocol.errors import ConfigError
from oarlock.tools.attachments import load_attachment
from oarlock.tools.contract import Attachment
from oarlock.tools.threads import in_thread

MAX_PROMPT_CHARS = 10_000_000
MAX_ATTACHMENTS = 100
MAX_ATTACHED_BYTES = 22_000_000

Attachments = Sequence[str | os.PathLike[str] | Attachment]


class Prompt(NamedTuple):
    text: str
    attachments: Attachments = ()
    #: Set, to its instructions, for a run that only compacts.
    compact: str | None = None

    async def files(self, cwd: str) -> list[Attachment]:
        """Check the prompt, and load its attachments."""
        if not isinstance(self.text, str):
            raise ConfigError(f"A prompt must be a str, not {type(self.text).__name__}.")
        if isinstance(self.attachments, str | os.PathLike | Attachment):
            raise ConfigError("attachments must be a list, even of one.")
        if not self.text.strip() and not self.attachments and self.compact is None:
            raise ConfigError("The prompt is empty.")
        if len(self.text) > MAX_PROMPT_CHARS:
            raise ConfigError(f"The prompt has {len(self.text):,} characters; the limit is {MAX_PROMPT_CHARS:,}.")
        if len(self.attachments) > MAX_ATTACHMENTS:
            raise ConfigError(f"The prompt has {len(self.attachments)} attachments; the limit is {MAX_ATTACHMENTS}.")
        files: list[Attachment] = []
        for source in self.attachments:
            files.append(await in_thread(load_attachment, source, Path(cwd)))
            if sum(len(file.data) for file in files) > MAX_ATTACHED_BYTES:
                raise ConfigError(
                    f"With {files[-1].name} the attachments pass the limit of {MAX_ATTACHED_BYTES:,} bytes."
                )
        return files
