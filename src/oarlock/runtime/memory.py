"""`Runtime.memory`: values that last across runs."""

import builtins
from typing import Any

from oarlock.protocol.codec import encode, well_formed
from oarlock.protocol.errors import ConfigError, NotFoundError
from oarlock.protocol.names import checked_namespace
from oarlock.protocol.records import MemoryEntry
from oarlock.runtime.services import Services
from oarlock.store import lookups, memory

MAX_KEY_CHARS = 500
MAX_VALUE_BYTES = 1_000_000
MAX_VALUE_DEPTH = 100


class Memory:
    """Values are JSON data. With `if_version`, a write happens only over that version; 0 stands for no entry."""

    def __init__(self, services: Services) -> None:
        self._store, self._vault = services.store, services.vault

    async def get(self, namespace: str, key: str) -> MemoryEntry | None:
        return await memory.get(self._store, checked_namespace(namespace), _key(key))

    async def set(self, namespace: str, key: str, value: Any, *, if_version: int | None = None) -> MemoryEntry:
        """Raises ConflictError if the entry is at another version."""
        data = _encoded(value)
        await self._vault.check_absent_from([namespace, key, value], "The entry")
        entry = await memory.put(self._store, checked_namespace(namespace), _key(key), data, _version(if_version))
        assert entry
        return entry

    async def delete(self, namespace: str, key: str, *, if_version: int | None = None) -> None:
        if not await memory.put(self._store, checked_namespace(namespace), _key(key), None, _version(if_version)):
            raise NotFoundError(f"There is no {key!r} in {namespace}.")

    async def list(
        self, namespace: str, *, limit: int | None = None, after: str | None = None
    ) -> builtins.list[MemoryEntry]:
        """In the order of their keys. `after` is the last key of the page before."""
        start = _key(after) if after else ""
        return await memory.listed(self._store, checked_namespace(namespace), start, lookups.page(limit))

    async def search(self, text: str, *, namespace: str | None = None, limit: int = 20) -> builtins.list[MemoryEntry]:
        """The entries whose key or value has any of the words, best first. Case, accents and endings are ignored."""
        if not isinstance(text, str):
            raise ConfigError(f"Search for text, not for {text!r:.50}.")
        within = [] if namespace is None else [checked_namespace(namespace)]
        return await memory.search(self._store, well_formed(text), within, lookups.page(limit))

    async def namespaces(self) -> builtins.list[str]:
        """Without the scratchpads, each of which is `scratchpad:` and its top run's id."""
        return await memory.namespaces(self._store)


def _key(key: str) -> str:
    if not isinstance(key, str) or not 0 < len(key) <= MAX_KEY_CHARS or "\0" in key or well_formed(key) != key:
        raise ConfigError(f"A key is text of 1 to {MAX_KEY_CHARS} characters, not {key!r:.50}.")
    return key


def _version(version: int | None) -> int | None:
    if version is not None and (type(version) is not int or version < 0):
        raise ConfigError(f"if_version must be a version, or 0 for no entry, not {version!r:.50}.")
    return version


def _encoded(value: Any) -> bytes:
    try:
        data = encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"A value must be JSON data: {error}.") from None
    if len(data) > MAX_VALUE_BYTES:
        raise ConfigError(f"The value takes {len(data):,} bytes; the limit is {MAX_VALUE_BYTES:,}.")
    level = [value]
    for _ in range(MAX_VALUE_DEPTH + 1):
        containers = (item for item in level if isinstance(item, dict | list | tuple))
        level = [part for item in containers for part in (item.values() if isinstance(item, dict) else item)]
    if level:
        raise ConfigError(f"The value is nested more than {MAX_VALUE_DEPTH} levels deep.")
    return data
