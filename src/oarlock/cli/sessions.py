"""`oarlock sessions`."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from oarlock import ConfigError, Runtime, SessionInfo
from oarlock.cli.command import FAILED, JsonFlag, LimitFlag, StoreFlag, execute, group, write_new
from oarlock.cli.render import Printer, age, dollars, who
from oarlock.cli.terminal import say, say_json
from oarlock.protocol.codec import encode
from oarlock.runtime.transfer import MAX_BYTES
from oarlock.tools.threads import in_thread

app = group("List, copy, rewind and delete stored sessions.")
Id = Annotated[str, Argument(help="The session.")]
At = Annotated[str | None, Option(metavar="RUN|N", help="Keep everything through this run or event.")]
Before = Annotated[str | None, Option(metavar="RUN|N", help="Keep everything before this run or event.")]


def _line(info: SessionInfo) -> str:
    return (
        f"{info.id}  {info.status or 'new':10} {age(info.updated_at):>4} ago  {dollars(info.cost_usd):>9}  {info.title}"
    )


def _made(info: SessionInfo, as_json: bool) -> None:
    say_json(encode(info)) if as_json else say(info.id, err=False)


def _points(at: str | None, before: str | None) -> dict[str, Any]:
    given = {"at": at, "before": before}
    return {name: int(text) if text and text.isdecimal() and len(text) < 20 else text for name, text in given.items()}


@app.command("list")
def list_(
    cwd: Annotated[str | None, Option(metavar="DIR", help="Only those that work in this folder.")] = None,
    limit: LimitFlag = 50,
    after: Annotated[str | None, Option(metavar="ID", help="The page after this session.")] = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List the sessions, newest first."""

    async def body(rt: Runtime) -> None:
        found = await rt.sessions.list(limit=limit, after=after, cwd=cwd)
        if as_json:
            say_json(encode({"items": found}))
            return
        for info in found:
            say(_line(info), err=False)
        if len(found) in (0, limit):
            say(f"For more: --after {found[-1].id}" if found else "There are no sessions.", "dim")

    execute(store, body)


@app.command()
def show(id: Id, store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Show a session and its runs. `oarlock logs` has what was said."""

    async def body(rt: Runtime) -> None:
        info = await rt.sessions.get(id)
        runs = [run for run in await rt.runs.list(info.root_id) if info.id in (info.root_id, run.session_id)]
        if as_json:
            say_json(encode({"session": info, "runs": runs}))
            return
        say(_line(info), err=False)
        for label, value in (("Folder", info.cwd), ("Forked from", info.forked_from)):
            say(f"{label}: {value}\n" if value else "", err=False, end="")
        depths: dict[str | None, int] = {}
        for run in runs:
            depths[run.id] = depths.get(run.parent_id, 0) + 1
            about = f"{run.status:10} from event {run.seq}  {dollars(run.cost_usd)}  {who(run)}"
            say(f"{'  ' * depths[run.id]}{run.id}  {about}".rstrip(), err=False)

    execute(store, body)


@app.command()
def rename(
    id: Id, title: Annotated[str, Argument(help="The new title.")], store: StoreFlag = None, as_json: JsonFlag = False
) -> None:
    """Give a session a title."""

    async def body(rt: Runtime) -> None:
        info = await rt.sessions.rename(id, title)
        say_json(encode(info)) if as_json else say(_line(info), err=False)

    execute(store, body)


@app.command()
def export(
    id: Id, file: Annotated[str, Argument(help="A new file, or - for stdout.")], store: StoreFlag = None
) -> None:
    """Write a session, with its subagents and attachments, as JSON lines."""

    async def body(rt: Runtime) -> None:
        data = await rt.sessions.export(id)
        say_json(data.removesuffix(b"\n")) if file == "-" else write_new(file, data, 0o600)

    execute(store, body)


@app.command("import")
def import_(
    file: Annotated[str, Argument(help="An export, or - for stdin.")],
    trust: Annotated[bool, Option("--trust", help="Let it be continued, with the options that it holds.")] = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Add an exported session, and print its id."""

    def read() -> bytes:
        try:
            with open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-") as source:
                return source.read(MAX_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None

    async def body(rt: Runtime) -> None:
        _made(await rt.sessions.import_(await in_thread(read), trust=trust, name=file), as_json)

    execute(store, body)


@app.command()
def delete(ids: Annotated[list[str], Argument(help="The sessions.")], store: StoreFlag = None) -> None:
    """Delete sessions for good, with their subagents and attachments."""

    async def body(rt: Runtime) -> None:
        for id in dict.fromkeys([(await rt.sessions.get(id)).id for id in ids]):
            await rt.sessions.delete(id)
            say(f"Deleted {id}.")

    execute(store, body)


@app.command()
def prune(days: Annotated[float, Option(help="How long they have been idle.")], store: StoreFlag = None) -> None:
    """Delete the old sessions, but for those with an unfinished run. What they cost stays on record."""

    async def body(rt: Runtime) -> None:
        say(f"Deleted {len(await rt.sessions.prune(days))} sessions.")

    execute(store, body)


@app.command()
def fork(id: Id, at: At = None, before: Before = None, store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Copy a session's conversation, or its start, and print the new id."""

    async def body(rt: Runtime) -> None:
        _made(await rt.sessions.fork(id, **_points(at, before)), as_json)

    execute(store, body)


@app.command()
def rewind(
    id: Id,
    at: At = None,
    before: Before = None,
    files: Annotated[bool, Option("--files", help="Also undo the edits made since then.")] = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Take a conversation back, by default by one run."""

    async def body(rt: Runtime) -> int:
        rewound = await rt.sessions.rewind(id, files=files, **_points(at, before))
        Printer(as_json).show(rewound)
        return FAILED if rewound.kept else 0

    execute(store, body)


@app.command()
def reindex(store: StoreFlag = None) -> None:
    """Derive the lists of sessions, runs and requests from the logs again."""

    async def body(rt: Runtime) -> None:
        say(f"Read {await rt.sessions.reindex()} logs.")

    execute(store, body)
