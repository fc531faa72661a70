"""The `oarlock` command."""

import gc
import os
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from oarlock.cli.catalog import CATALOG, COMPLETION_VARIABLE, built
from oarlock.cli.values import spare_checks


class _Commands(TyperGroup):
    """A command is loaded when it is used. A word that is no command names a saved agent."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        spare_checks(self)

    def list_commands(self, ctx: Any) -> list[str]:
        return list(CATALOG)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in CATALOG and cmd_name not in self.commands:
            self.add_command(built(cmd_name))
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in CATALOG.items()])

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        from oarlock.protocol.names import RESERVED

        names_agent = args[0] not in RESERVED and not args[0].startswith("-")
        return super().resolve_command(ctx, ["run", "--agent", *args] if names_agent else args)

    def shell_complete(self, ctx: Any, incomplete: str) -> Any:
        from oarlock.cli.completion import agent_items

        return [*super().shell_complete(ctx, incomplete), *agent_items(incomplete)]


app = typer.Typer(
    cls=_Commands,
    help='Run AI agents. `oarlock NAME "input"` runs a saved one, such as researcher, summarizer or coder.\n\n'
    "Exit codes: 0 success, 1 failed, 2 usage, 3 waiting on a person, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"oarlock {version('oarlock')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    # The command is loaded by now. What was imported stays, so no collection need look through it, even at exit.
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def main() -> None:
    gc.disable()  # Until the command is loaded: importing makes many objects, and next to no garbage.
    if COMPLETION_VARIABLE in os.environ:
        from typer.completion import completion_init  # type: ignore[attr-defined]

        completion_init()
    app(prog_name="oarlock")
