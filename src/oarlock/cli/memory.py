"""`oarlock memory`."""

from typing import Annotated

import msgspec
from typer import Argument, Option

from oarlock import ConfigError, MemoryEntry, NotFoundError, Runtime
from oarlock.cli.command import JsonFlag, LimitFlag, StoreFlag, execute, group
from oarlock.cli.flags import Text
from oarlock.cli.render import brief, show_list
from oarlock.cli.terminal import read_piped, say, say_json
from oarlock.protocol.codec import encode, text_or_json

app = group("Read, search and change what agents remember.")
Namespace = Annotated[str, Argument(help="The namespace.")]
Key = Annotated[str, Argument(help="The entry's key.")]
IfVersion = Annotated[int | None, Option(metavar="N", help="Only if it is at this version; 0 for no entry.")]


def _row(entry: MemoryEntry) -> tuple[str, ...]:
    return entry.namespace, entry.key, f"v{entry.version}", brief(text_or_json(entry.value))


@app.command("list")
def list_(
    namespace: Annotated[Text, Argument(help="The namespace whose entries to list.")] = None,
    limit: LimitFlag = None,
    after: Annotated[Text, Option(metavar="KEY", help="The page after this key.")] = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List the namespaces, or the entries in one."""

    async def body(rt: Runtime) -> None:
        if namespace is not None:
            show_list(await rt.memory.list(namespace, limit=limit, after=after), as_json, _row, "It is empty.")
        elif limit is not None or after is not None:
            raise ConfigError("--limit and --after go with a namespace.")
        else:
            show_list(await rt.memory.namespaces(), as_json, lambda name: [name], "Nothing is remembered yet.")

    execute(store, body)


@app.command()
def get(namespace: Namespace, key: Key, store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Print a value. --json has its version too."""

    async def body(rt: Runtime) -> None:
        if (entry := await rt.memory.get(namespace, key)) is None:
            raise NotFoundError(f"There is no {key!r} in {namespace}.")
        say_json(encode(entry)) if as_json else say(text_or_json(entry.value), err=False)

    execute(store, body)


@app.command("set")
def set_(
    namespace: Namespace,
    key: Key,
    value: Annotated[str, Argument(help="Text, or - for stdin.")],
    data: Annotated[bool, Option("--data", help="The value is JSON.")] = False,
    if_version: IfVersion = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Write an entry."""

    async def body(rt: Runtime) -> None:
        text = (await read_piped()).removesuffix("\n") if value == "-" else value
        try:
            parsed = msgspec.json.decode(text) if data else text
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"The value is not JSON: {error}.") from None
        entry = await rt.memory.set(namespace, key, parsed, if_version=if_version)
        say_json(encode(entry)) if as_json else say(f"Saved as version {entry.version}.")

    execute(store, body)


@app.command()
def search(
    words: Annotated[list[str], Argument(help="What to look for.")],
    namespace: Annotated[Text, Option(help="Only in this namespace.")] = None,
    limit: Annotated[int, Option(metavar="N", help="The most to list.")] = 20,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the entries with any of these words, best first."""

    async def body(rt: Runtime) -> None:
        found = await rt.memory.search(" ".join(words), namespace=namespace, limit=limit)
        show_list(found, as_json, _row, "Nothing was found.")

    execute(store, body)


@app.command()
def delete(namespace: Namespace, key: Key, if_version: IfVersion = None, store: StoreFlag = None) -> None:
    """Delete an entry."""

    async def body(rt: Runtime) -> None:
        await rt.memory.delete(namespace, key, if_version=if_version)
        say(f"Deleted {key}.")

    execute(store, body)
