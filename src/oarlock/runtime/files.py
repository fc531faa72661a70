"""`Runtime.files`, which keeps uploads until they are attached; and reading a file from a session's folder."""

import builtins
import os
import time
from collections.abc import Iterable
from pathlib import Path

from oarlock.permissions.policy import Call, Policy
from oarlock.permissions.rules import within
from oarlock.protocol.access import Access
from oarlock.protocol.blanking import blanked, blanked_bytes
from oarlock.protocol.errors import ConfigError, MissingCodeError, NotFoundError
from oarlock.protocol.ids import new_id
from oarlock.protocol.records import FileInfo
from oarlock.runtime.admission import check_not_sealed
from oarlock.runtime.context import kept
from oarlock.runtime.options import real_path
from oarlock.runtime.replica import Replica
from oarlock.runtime.rulebook import Rulebook
from oarlock.runtime.services import Services
from oarlock.store import files, lookups
from oarlock.tools.attachments import load_attachment
from oarlock.tools.contract import Attachment
from oarlock.tools.files import MB, open_regular
from oarlock.tools.threads import in_thread

MAX_NAME_CHARS = 255
MAX_READ_BYTES = 32 * MB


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


async def read_work_file(services: Services, root_id: str, path: str) -> bytes:
    await (replica := Replica(services.store, root_id)).refresh()
    await services.vault.refresh()
    check_not_sealed(replica.transcript)
    setup = replica.transcript.setup
    if setup is None or setup.host not in (None, services.host_id):
        raise MissingCodeError(f"The files of session {root_id} are not on this host.")
    place = os.path.join(setup.cwd, path)
    if not within(real := real_path(place), setup.cwd) or real_path(real) != real:
        raise ConfigError(f"{path!r:.200} is outside the session's working directory.")
    policy = Policy("default", (setup.cwd,), tuple(Rulebook(setup).rules), str(services.home), services.private_paths)
    if denial := policy.forbids(Call("Read", {}, Access("read", real, True, os.path.normpath(place)))):
        raise ConfigError(f"{path!r:.200} cannot be read. {denial.reason}")
    return await in_thread(_read, real, services.secrets())


def _read(path: str, secrets: Iterable[str]) -> bytes:
    try:
        with open_regular(path) as file:
            data = file.read(MAX_READ_BYTES + 1)
    except (OSError, ValueError) as error:
        raise NotFoundError(f"Cannot read {path!r:.300}: {getattr(error, 'strerror', error)}.") from None
    if len(data) > MAX_READ_BYTES:
        raise ConfigError(f"{path!r:.300} is larger than the limit of {MAX_READ_BYTES // MB} MB.")
    return blanked_bytes(data, secrets)
