"""`oarlock run` and `compact`."""

import os
from typing import Annotated

import typer
from typer import Option

from oarlock import ConfigError, NotFoundError, Run, Runtime
from oarlock.cli.attend import attend
from oarlock.cli.command import FAILED, JsonFlag, McpFlag, StoreFlag, execute
from oarlock.cli.flags import AgentFlag, ContinueFlag, Flags, ResumeFlag, Text, Texts, open_session, with_flags
from oarlock.cli.render import Printer
from oarlock.cli.terminal import read_piped, say, say_json
from oarlock.protocol.codec import encode
from oarlock.protocol.names import COMMANDS, suggestion


@with_flags
def run(
    flags: Flags,
    prompt: Annotated[Text, typer.Argument(help="What to do. Piped input is added to it.")] = None,
    file: Annotated[Texts, Option("--file", "-f", metavar="FILE", help="Attach an image, a PDF or text.")] = None,
    agent: AgentFlag = None,
    resume: ResumeFlag = None,
    latest: ContinueFlag = False,
    detach: Annotated[bool, Option("--detach", help="Leave it to a worker or a server, and print its id.")] = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Give an agent a prompt."""

    async def body(rt: Runtime) -> int:
        if agent is not None:
            await _check_known(rt, agent)
        text = "\n\n".join(filter(None, (prompt, await read_piped())))
        if not text.strip() and not file:
            raise ConfigError(f'Give a prompt: oarlock {agent or "run"} "what to do", or pipe one in.')
        session = await open_session(rt, flags, resume, latest, agent)
        # A path on the command line is relative to the shell, whatever the session's own directory.
        files = [os.path.abspath(path) for path in file or ()]
        if detach:
            _show_detached(await session.send(text, attachments=files), as_json)
            return 0
        async with session.query(text, attachments=files) as events:
            return await attend(rt, session.id, events, as_json)

    execute(store, body, detach=detach)


def _show_detached(run: Run, as_json: bool) -> None:
    if as_json:
        return say_json(encode({"run_id": run.id, "session_id": run.session_id}))
    say(run.id, err=False)
    return say(f"`oarlock worker` or `oarlock serve` runs it. To follow it: oarlock logs -f {run.id}", "dim")


async def _check_known(rt: Runtime, agent: str) -> None:
    """Before stdin is read, as it may be a mistyped command."""
    try:
        await rt.agents.get(agent)
    except NotFoundError as error:
        close = suggestion(agent, COMMANDS)
        raise ConfigError(
            f"There is no command {agent!r}. {close}" if close.startswith("Did") else str(error)
        ) from None


def compact(
    id: Annotated[str, typer.Argument(help="The session.")],
    instructions: Annotated[str, typer.Argument(help="What the summary should keep.")] = "",
    mcp_config: McpFlag = None,
    store: StoreFlag = None,
) -> None:
    """Replace the history that a session's model is sent by a summary."""

    async def body(rt: Runtime) -> int:
        async with await rt.open(resume=id, mcp_servers=mcp_config) as session:
            result = await session.compact(instructions)
        printer = Printer(as_json=False)
        async for event in rt.events(session.id):
            if event.run_id == result.run_id:
                printer.show(event)
        printer.finish(result)
        return 0 if result.status == "success" else FAILED

    execute(store, body)
