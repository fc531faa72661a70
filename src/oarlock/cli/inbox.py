"""`oarlock pending`, `answer`, `resume` and `cancel`."""

from typing import Annotated

import typer

from oarlock import Answer, ConfigError, Runtime
from oarlock.cli.attend import attend
from oarlock.cli.command import JsonFlag, LimitFlag, McpFlag, StoreFlag, execute
from oarlock.cli.render import age, short_id, show_request
from oarlock.cli.terminal import say, say_json
from oarlock.protocol.codec import encode


def pending(
    limit: LimitFlag = None,
    after: Annotated[str | None, typer.Option(metavar="ID", help="The page after this request.")] = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List the requests that wait for a person."""

    async def body(rt: Runtime) -> None:
        requests = await rt.pending(limit=limit, after=after)
        if as_json:
            say_json(encode({"items": requests}))
            return
        for request in requests:
            about = request.agent or "main agent", f"{age(request.opened_at)} ago", request.root_id
            say("  ".join((short_id(request), *about)), err=False)
            show_request(request, err=False)
        if requests:
            say("Answer with `oarlock answer ID allow|deny|TEXT`. `oarlock logs SESSION` has what led to it.", "dim")
        else:
            say("Nothing is waiting.")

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


def resume(
    id: Annotated[str, typer.Argument(help="A session or its run.")],
    mcp_config: McpFlag = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Continue a run whose process is gone, from its log."""

    async def body(rt: Runtime) -> int:
        run = await rt.resume(id, mcp_servers=mcp_config)
        async with await rt.open(resume=run.session_id):
            return await attend(rt, run.session_id, run.events(), as_json)

    execute(store, body)


def cancel(
    id: Annotated[str, typer.Argument(help="A run, session or request.")],
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Cancel a run, whether it is waiting or running in another process."""

    async def body(rt: Runtime) -> None:
        result = await rt.cancel(id)
        if as_json:
            say_json(encode(result))
        else:
            say(f"Run {result.run_id}: {result.status}." if result else "That run has already ended.")

    execute(store, body)
