"""`Runtime.sessions`: what is stored, and what can be done with it."""

import builtins
import time
from contextlib import suppress

from oarlock.protocol.errors import ConfigError, SessionBusyError
from oarlock.protocol.events import Renamed, Rewound
from oarlock.protocol.records import SessionInfo
from oarlock.runtime import branching, transfer
from oarlock.runtime.branching import Files, Point
from oarlock.runtime.options import StrPath, real_path
from oarlock.runtime.services import Services
from oarlock.runtime.work_files import read_work_file
from oarlock.store import files, lookups, whole
from oarlock.tools.threads import in_thread

MAX_TITLE_CHARS = 1000


def checked_days(days: float) -> float:
    if isinstance(days, bool) or not isinstance(days, int | float) or not 0 < days <= 1e6:
        raise ConfigError(f"Give a number of days above 0, not {days!r:.50}.")
    return days


class Sessions:
    """The sessions in the store."""

    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store

    async def list(
        self, *, limit: int | None = None, after: str | None = None, cwd: StrPath | None = None
    ) -> builtins.list[SessionInfo]:
        """Newest first, without subagents' sessions. `after` is the last id of the page before."""
        after = after and await self._root(after)
        return await lookups.sessions(self._store, limit, after, None if cwd is None else real_path(cwd))

    async def get(self, id: str) -> SessionInfo:
        return await lookups.session(self._store, (await lookups.find(self._store, id, "session")).id)

    async def rename(self, id: str, title: str) -> SessionInfo:
        if (
            not isinstance(title, str)
            or not 0 < len(title := " ".join(title.replace("\0", " ").split())) <= MAX_TITLE_CHARS
        ):
            raise ConfigError(f"A title is text of 1 to {MAX_TITLE_CHARS:,} characters.")
        id = await self._root(id)
        await self._services.vault.refresh()
        await self._store.append(id, [Renamed(title, session_id=id)], secrets=self._services.secrets())
        return await self.get(id)

    async def export(self, id: str) -> bytes:
        """The session with its subagents and files, as JSON lines."""
        return await in_thread(transfer.exported, await whole.load(self._store, await self._root(id)))

    async def import_(self, data: bytes, *, trust: bool = False, name: str = "the export") -> SessionInfo:
        """Add an export under its own ids. Without `trust` it can be read and not continued. `name` is for errors."""
        if not isinstance(data, bytes):
            raise ConfigError(f"Give the bytes of an export, not a {type(data).__name__}.")
        log, transcript = await in_thread(transfer.parsed, data, name)
        await whole.add(self._store, transfer.as_imported(log, transcript, bool(trust)), time.time())
        return await self.get(log.root_id)

    async def delete(self, id: str) -> None:
        """With its subagents' sessions, its open requests, and the files that no other session has."""
        await whole.delete(self._store, id := await self._root(id))
        self._services.kept_code.pop(id, None)

    async def prune(self, days: float) -> builtins.list[str]:
        """Delete the sessions that have been idle for so long and have no unfinished run. Returns their ids."""
        moment, deleted = time.time() - checked_days(days) * 86_400, []
        for id in await lookups.idle_since(self._store, moment):
            with suppress(SessionBusyError):
                await whole.delete(self._store, id, if_idle_since=moment)
                deleted.append(id)
        await files.delete_older(self._store, moment)
        return deleted

    async def fork(self, id: str, *, at: Point = None, before: Point = None) -> SessionInfo:
        """A new session with the conversation through `at`, or up to `before`: a run's id or an event's number."""
        copy = await in_thread(branching.forked, await whole.load(self._store, await self._root(id)), at, before)
        await whole.add(self._store, copy, time.time())
        return await self.get(copy.root_id)

    async def rewind(self, id: str, *, at: Point = None, before: Point = None, files: Files = False) -> Rewound:
        """Take the conversation back, by default by one run. With `files`, undo the edits since then as well."""
        return await branching.rewind(self._services, await self._root(id), at, before, files)

    async def blob(self, id: str, digest: str) -> bytes:
        """A file that one of its events names as `blob`: an attachment, an image from a tool, or a long result."""
        return await files.used_by(self._store, (await lookups.find(self._store, id, "session")).root_id, digest)

    async def read_file(self, id: str, path: str) -> bytes:
        """A file inside its working directory that its rules let it read, with secrets redacted."""
        return await read_work_file(self._services, await self._root(id), path)

    async def reindex(self) -> int:
        """Derive the lists of sessions, runs and requests from the logs again. Returns how many logs there are."""
        ids = await lookups.root_ids(self._store)
        for id in ids:
            await whole.reindex(self._store, id)
        await whole.total_again(self._store)
        return len(ids)

    async def _root(self, id: str) -> str:
        return await lookups.root(self._store, id)
