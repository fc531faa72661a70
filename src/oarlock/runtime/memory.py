"""Memory that lasts across runs: `Runtime.memory` for people, and tools for agents."""

import builtins
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, TypeVar

from msgspec import Meta

from oarlock.protocol.codec import encode, text_or_json, well_formed
from oarlock.protocol.errors import ConfigError, ConflictError, NotFoundError, ToolError
from oarlock.protocol.names import checked_namespace
from oarlock.protocol.records import MemoryEntry
from oarlock.runtime.services import Services
from oarlock.store import lookups, memory
from oarlock.tools.arguments import invalid
from oarlock.tools.builtin.base import Arguments, Builtin
from oarlock.tools.contract import Tool, ToolContext, ToolReply

MAX_KEY_CHARS = 500
MAX_VALUE_BYTES = 1_000_000
MAX_VALUE_DEPTH = 100
#: For an agent.
MAX_FOUND = 20
MAX_LISTED = 200
PREVIEW_CHARS = 500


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


Namespace = Annotated[str, Meta(description="By default the first.")]


class KeyArguments(Arguments):
    key: str
    namespace: Namespace = ""


class WriteArguments(Arguments):
    key: str
    value: Annotated[Any, Meta(description="Text, or any JSON value.")]
    namespace: Namespace = ""
    overwrite: Annotated[bool, Meta(description="Replace it, whatever it holds by now.")] = False


class SearchArguments(Arguments):
    query: Annotated[str, Meta(description="Words to look for. Leave it out to list the keys.")] = ""
    namespace: Annotated[str, Meta(description="By default all.")] = ""


A = TypeVar("A", bound=Arguments)


class _MemoryTool(Builtin[A]):
    """A session remembers the version at which it saw each entry, so a model need not carry numbers."""

    local: ClassVar[bool] = False

    def __init__(self, services: Services, namespaces: Sequence[str]) -> None:
        about = {True: "shared by the agents of this run, and only by them", False: "kept across runs"}
        super().__init__({name: about[name == "scratchpad"] for name in namespaces})
        self._store, self._memory, self._namespaces = services.store, Memory(services), namespaces

    def place(self, namespace: str, ctx: ToolContext) -> str:
        if (namespace := namespace or self._namespaces[0]) not in self._namespaces:
            raise invalid(f"`namespace` is {namespace!r:.100}. Choose from: {', '.join(self._namespaces)}")
        return memory.SCRATCHPAD + ctx.root_run_id if namespace == "scratchpad" else namespace

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        try:
            return await self.use(self.parse(input), ctx)
        except ConflictError:
            raise ToolError(
                "Nothing was changed: the entry is not as you last saw it. Read it, and try again."
            ) from None
        except (ConfigError, NotFoundError) as error:
            raise ToolError(str(error)) from None

    async def use(self, args: A, ctx: ToolContext) -> ToolReply:
        raise NotImplementedError


def _seen(namespace: str, key: str) -> str:
    return f"memory:{namespace} {key}"


class MemoryRead(_MemoryTool[KeyArguments]):
    description = "Read an entry of your memory. The namespaces:"
    arguments = KeyArguments
    read_only = True

    async def use(self, args: KeyArguments, ctx: ToolContext) -> ToolReply:
        entry = await self._memory.get(place := self.place(args.namespace, ctx), args.key)
        text = text_or_json(entry.value) if entry else "(There is no such entry.)"
        return ToolReply(text, state={_seen(place, args.key): entry.version if entry else 0})


class MemoryWrite(_MemoryTool[WriteArguments]):
    description = (
        "Write an entry of your memory. Read one that exists first: the write fails if it has changed since, so that "
        "no other agent's work is lost. The namespaces:"
    )
    arguments = WriteArguments

    async def use(self, args: WriteArguments, ctx: ToolContext) -> ToolReply:
        seen = _seen(place := self.place(args.namespace, ctx), args.key)
        version = None if args.overwrite else ctx.state.get(seen, 0)
        entry = await self._memory.set(place, args.key, args.value, if_version=version)
        return ToolReply("Saved.", state={seen: entry.version})


class MemoryDelete(_MemoryTool[KeyArguments]):
    description = "Delete an entry of your memory. The namespaces:"
    arguments = KeyArguments

    async def use(self, args: KeyArguments, ctx: ToolContext) -> ToolReply:
        seen = _seen(place := self.place(args.namespace, ctx), args.key)
        await self._memory.delete(place, args.key, if_version=ctx.state.get(seen))
        return ToolReply("Deleted.", state={seen: 0})


class MemorySearch(_MemoryTool[SearchArguments]):
    description = "Search your memory, or list its keys. Look here before you begin a task. The namespaces:"
    arguments = SearchArguments
    read_only = True

    async def use(self, args: SearchArguments, ctx: ToolContext) -> ToolReply:
        names = {self.place(name, ctx): name for name in ([args.namespace] if args.namespace else self._namespaces)}
        if args.query.strip():
            found = await memory.search(self._store, args.query, list(names), MAX_FOUND)
            lines = [f"{names[e.namespace]} {e.key}: {text_or_json(e.value)[:PREVIEW_CHARS]}" for e in found]
        else:
            pages = [await self._memory.list(place, limit=MAX_LISTED) for place in names]
            lines = [f"{names[entry.namespace]} {entry.key}" for page in pages for entry in page]
            lines += ["(There may be more. Search for words.)"] * any(len(page) == MAX_LISTED for page in pages)
        return ToolReply("\n".join(lines) or "(Nothing was found.)")


def memory_tools(services: Services, namespaces: Sequence[str]) -> list[Tool]:
    return [kind(services, namespaces) for kind in (MemoryRead, MemoryWrite, MemorySearch, MemoryDelete)]
