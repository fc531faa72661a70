"""`oarlock new`."""

import os
from typing import Annotated, Any

import typer
from typer import Argument, Option

from oarlock import ConfigError, ConflictError, Runtime, SpecError
from oarlock.cli.agents import format_of, show_saved
from oarlock.cli.command import JsonFlag, StoreFlag, execute, write_new
from oarlock.cli.flags import Text
from oarlock.cli.terminal import read_message, say

_QUESTIONS = {
    "name": "What is it called?",
    "description": "What is it for, in one line?",
    "system_prompt": "What are its instructions? (nothing: those of a coding agent)",
    "model": "Which model: fast, default, reasoning or provider:id? (nothing: default)",
    "tools": "Which tools, with commas between? (nothing: the coding tools; or none)",
    "permission_mode": "Its mode: acceptEdits, plan, dontAsk or bypassPermissions? (nothing: edits and commands ask)",
}


def new(
    name: Annotated[Text, Argument(help="The agent's name.")] = None,
    description: Annotated[Text, Option(help="What it is for.")] = None,
    system_prompt: Annotated[Text, Option(help="Its instructions.")] = None,
    model: Annotated[Text, Option(help="provider:id, or a tier.")] = None,
    tools: Annotated[Text, Option(metavar="A,B", help="Its tools, or none.")] = None,
    permission_mode: Annotated[Text, Option(help="default, acceptEdits, plan, dontAsk or bypassPermissions.")] = None,
    runner: Annotated[Text, Option(help="native, or an agent that `oarlock runners` lists.")] = None,
    output: Annotated[Text, Option("--output", "-o", metavar="FILE", help="Also write it to a new file.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Ask nothing, as when stdin is no terminal.")] = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Make an agent by answering questions. What a flag gives is not asked."""
    given = (name, description, system_prompt, model, tools, permission_mode)
    fields: dict[str, Any] = dict(zip(_QUESTIONS, given, strict=True))

    async def body(rt: Runtime) -> None:
        if output and (os.path.lexists(output) or format_of(output) not in ("yaml", "json", "md")):
            raise ConfigError(f"{output} must be a new file, ending in .yaml, .json or .md.")
        if output and not os.path.isdir(os.path.dirname(output) or "."):
            raise ConfigError(f"There is no folder {os.path.dirname(output)}.")
        asks = os.isatty(0) and not yes
        todo = [field for field, value in fields.items() if value is None]
        while True:
            for field in todo if asks else ():
                fields[field] = await _ask(rt, field)
            spec = {field: value or None for field, value in fields.items()} | {"runner": runner}
            try:
                saved = await rt.agents.create(spec | ({"tools": []} if fields["tools"] == "none" else {}))
                break
            except (SpecError, ConflictError) as error:
                todo = [getattr(error, "field", "name").partition("[")[0]]
                if not asks or todo[0] not in fields:
                    raise
                say(str(error), "red")
        show_saved(saved, as_json)
        if output:
            write_new(output, (await rt.agents.export(saved.name, format_of(output))).encode())
        say(f'Run it with: oarlock {saved.name} "..."', "dim")

    execute(store, body)


async def _ask(rt: Runtime, field: str) -> str:
    if field == "tools":
        names = [info.name for info in await rt.tools.list() if not info.error]
        say(", ".join([*names, *(spec.name for spec in await rt.agents.list())]), "dim")
    if (answer := await read_message(f"{_QUESTIONS[field]} ")) is None:
        raise typer.Abort
    return answer
