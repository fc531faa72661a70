"""`oarlock pending`, `answer` and `cancel`."""

import time
from typing import Annotated

import typer

from oarlock import Answer, ConfigError, Runtime
from oarlock.cli.attend import attend
from oarlock.cli.command import JsonFlag, StoreFlag, execute
from oarlock.cli.render import short_id, show_request
from oarlock.cli.terminal import say, say_json
from oarlock.protocol.codec import encode


def pending(store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """List the requests that wait for a person."""

    async def body(rt: Runtime) -> int:
        requests = await rt.pending()
        if as_json:
            say_json(encode({"items": requests}))
            return 0
        for request in requests:
            say(f"{short_id(request)}  {_age(request.opened_at)} ago  {request.session_id}", err=False)
            show_request(request, err=False)
        if not requests:
            say("Nothing is waiting.")
        return 0

    execute(store, body)


def answer(
    id: Annotated[str, typer.Argument(help="The request, as `oarlock pending` shows it.")],
    response: Annotated[str, typer.Argument(help="allow or deny.")],
    reason: Annotated[str, typer.Option(help="With deny: what the model is told.")] = "",
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Answer a request, and continue its run here."""

    async def body(rt: Runtime) -> int:
        if reason and response != "deny":
            raise ConfigError("--reason goes with deny.")
        run = await rt.answer(id, Answer("deny", reason) if reason else response)
        return await attend(rt, run.session_id, run.events(), as_json)

    execute(store, body)


def cancel(
    id: Annotated[str, typer.Argument(help="A run, session or request.")],
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Cancel a run, whether it is waiting or running in another process."""

    async def body(rt: Runtime) -> int:
        result = await rt.cancel(id)
        if as_json:
            say_json(encode(result))
        else:
            say(f"Run {result.run_id}: {result.status}." if result else "That run has already ended.")
        return 0

    execute(store, body)


def _age(since: float) -> str:
    seconds = max(0, int(time.time() - since))
    size, unit = next(step for step in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")) if step[0] <= max(1, seconds))
    return f"{seconds // size}{unit}"
