"""`oarlock pending`, `answer` and `cancel`."""

import time
from typing import Annotated

import typer

from oarlock import Answer, ConfigError, Runtime
from oarlock.cli.attend import attend
from oarlock.cli.command import JsonFlag, McpFlag, StoreFlag, execute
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
            about = request.agent or "main agent", f"{_age(request.opened_at)} ago", request.session_id
            say("  ".join((short_id(request), *about)), err=False)
            show_request(request, err=False)
        if not requests:
            say("Nothing is waiting.")
        return 0

    execute(store, body)


def answer(
    id: Annotated[str, typer.Argument(help="The request, as `oarlock pending` shows it.")],
    response: Annotated[list[str], typer.Argument(help="allow, allow_session or deny; for a question, the answer.")],
    reason: Annotated[str, typer.Option(help="With deny: what the model is told.")] = "",
    mcp_config: McpFlag = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Answer a request, and continue its run here. Give each of several choices as an argument of its own."""

    async def body(rt: Runtime) -> int:
        if reason and response != ["deny"]:
            raise ConfigError("--reason goes with deny.")
        said = Answer("deny", reason) if reason else response[0] if len(response) == 1 else response
        run = await rt.answer(id, said, mcp_servers=mcp_config)
        # While a handle is open, MCP servers and background commands outlast a question asked in place.
        async with await rt.open(resume=run.session_id):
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
