"""`oarlock completion`, and the names that a shell can complete."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any, Literal

from typer import Argument

from oarlock import OarlockError, Runtime, connect
from oarlock.cli.catalog import COMPLETION_VARIABLE
from oarlock.cli.command import server_in
from oarlock.cli.terminal import say


def completion(shell: Annotated[Literal["bash", "zsh", "fish"], Argument(help="bash, zsh or fish.")]) -> None:
    """Print a shell's completion script. In ~/.bashrc: eval "$(oarlock completion bash)"."""
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    say(get_completion_script(prog_name="oarlock", complete_var=COMPLETION_VARIABLE, shell=shell), err=False)


def agent_names(incomplete: str) -> list[str]:
    async def names() -> list[str]:
        async with connect(url, patience=0) if (url := server_in(None)) else Runtime() as rt:
            return [spec.name for spec in await rt.agents.list() if spec.name.startswith(incomplete)]

    with suppress(OarlockError):
        return asyncio.run(names())
    return []


def agent_items(incomplete: str) -> list[Any]:
    from typer._click.shell_completion import CompletionItem

    return [CompletionItem(name, help="A saved agent.") for name in agent_names(incomplete)]
