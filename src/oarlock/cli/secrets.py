"""`oarlock secrets`."""

import os
import re
from typing import Annotated

import typer

from oarlock import ConfigError, Runtime
from oarlock.cli.command import JsonFlag, StoreFlag, execute, group
from oarlock.cli.render import age, show_list
from oarlock.cli.terminal import read_piped, say

app = group("Store and delete secrets. Their values are never shown.")


@app.command("list")
def list_(store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """List the secrets' names."""

    async def body(rt: Runtime) -> None:
        found = await rt.secrets.list()
        show_list(found, as_json, lambda info: (info.name, f"{age(info.updated_at)} ago"), "There are no secrets.")

    execute(store, body)


@app.command("set")
def set_(
    name: Annotated[str, typer.Argument(help="The secret's name, such as GITHUB_TOKEN.")],
    extra: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    store: StoreFlag = None,
) -> None:
    """Store a secret. It asks for the value, or reads it from a pipe."""
    misplaced = extra or "=" in name
    typed = typer.prompt("Value", hide_input=True, err=True) if os.isatty(0) and not misplaced else None

    async def body(rt: Runtime) -> None:
        if misplaced:
            raise ConfigError("A value on the command line stays in your shell's history. Type it in, or pipe it.")
        await rt.secrets.set(name, typed or re.sub(r"\n\Z", "", await read_piped()))
        say(f"Stored {name}. Name it as ${{secret:{name}}}.")

    execute(store, body)


@app.command()
def delete(names: Annotated[list[str], typer.Argument(help="The secrets.")], store: StoreFlag = None) -> None:
    """Delete secrets."""

    async def body(rt: Runtime) -> None:
        for name in names:
            await rt.secrets.delete(name)
            say(f"Deleted {name}.")

    execute(store, body)
