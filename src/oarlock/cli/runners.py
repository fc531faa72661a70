"""`oarlock runners` and `acp`."""

from typing import Annotated

from typer import Argument, Option

from oarlock import RunnerInfo, Runtime
from oarlock.cli.command import JsonFlag, StoreFlag, execute
from oarlock.cli.flags import Flags, with_flags
from oarlock.cli.terminal import say, say_json
from oarlock.protocol.codec import encode


def runners(
    names: Annotated[list[str] | None, Argument(help="Only these runners.")] = None,
    probe: Annotated[bool, Option("--probe", help="Start each, to ask for its version and login.")] = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List the agents that --runner takes, and which of them are installed."""

    async def body(rt: Runtime) -> None:
        report = await rt.discover(*names or (), probe=probe)
        if as_json:
            say_json(encode(report))
        for info in () if as_json else report.items:
            say(f"{info.name:10} {_about(info)}", None if info.found else "dim", err=False)

    execute(store, body)


def _about(info: RunnerInfo) -> str:
    if not info.found:
        return f"not found: {info.problem}. To install it: {info.install}"
    can = info.capabilities
    gate = "every call is judged" if can.permissions else "only what it asks about is judged" if can.asks else "no gate"
    login = {True: "logged in", False: "not logged in", None: None}[info.logged_in]
    parts = (info.path or "in process", info.version, login, info.problem, gate, "parks" * can.durable)
    return ", ".join(filter(None, parts))


@with_flags
def acp(flags: Flags, store: StoreFlag = None) -> None:
    """Serve an agent to an ACP editor, on stdin and stdout."""

    async def body(rt: Runtime) -> None:
        from oarlock.editors.agent import serve

        await serve(rt, flags())

    execute(store, body)
