"""`Runtime.files`: uploads, which are kept until they are attached."""

import builtins
import time
from pathlib import Path

from oarlock.protocol.blanking import blanked
from oarlock.protocol.errors import ConfigError
from oarlock.protocol.ids import new_id
from oarlock.protocol.records import FileInfo
from oarlock.runtime.context import kept
from oarlock.runtime.services import Services
from oarlock.store import files, lookups
from oarlock.tools.attachments import load_attachment
from oarlock.tools.contract import Attachment
from oarlock.tools.threads import in_thread

MAX_NAME_CHARS = 255


class Files:
    """Uploads, to attach to prompts."""

    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store

    async def add(self, name: str, data: bytes) -> FileInfo:
        """An image, a PDF or UTF-8 text, within the limits of an attachment. `name` is a label, and never a path."""
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_CHARS:
            raise ConfigError(f"A file's name is text of 1 to {MAX_NAME_CHARS} characters.")
        await self._services.vault.refresh()
        blobs, secrets = dict[str, bytes](), self._services.secrets()
        block = kept(await in_thread(load_attachment, Attachment(name, "", data), Path()), blobs, secrets)
        info = FileInfo(new_id("file"), blanked(block.name, secrets), block.media_type, block.size, time.time())
        await files.add(self._store, info, block.blob, blobs[block.blob])
        return info

    async def get(self, id: str) -> FileInfo:
        return await files.get(self._store, id)

    async def read(self, id: str) -> Attachment:
        """What `attachments` takes."""
        info = await self.get(id)
        return Attachment(info.name, info.media_type, await files.used_by(self._store, id))

    async def list(self, *, limit: int | None = None, after: str | None = None) -> builtins.list[FileInfo]:
        """Newest first."""
        return await files.listed(self._store, lookups.page(limit), await self.get(after) if after else None)

    async def delete(self, id: str) -> None:
        """The sessions that it was attached to keep their copy."""
        await files.delete(self._store, (await self.get(id)).id)
