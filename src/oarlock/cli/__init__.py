"""The `oarlock` command."""

import os
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from oarlock.cli import (
    agents,
    bundle,
    chat,
    completion,
    demo,
    inbox,
    install,
    logs,
    memory,
    new,
    project,
    run,
    runners,
    runs,
    schedules,
    secrets,
    serve,
    sessions,
    worker,
)
from oarlock.protocol.names import RESERVED


class _OrAgent(TyperGroup):
    """A word that is no command names a saved agent."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        names_agent = args[0] not in RESERVED and not args[0].startswith("-")
        return super().resolve_command(ctx, ["run", "--agent", *args] if names_agent else args)

    def shell_complete(self, ctx: Any, incomplete: str) -> Any:
        return [*super().shell_complete(ctx, incomplete), *completion.agent_items(incomplete)]


app = typer.Typer(
    cls=_OrAgent,
    help='Run AI agents. `oarlock NAME "input"` runs a saved one, such as researcher, summarizer or coder.\n\n'
    "Exit codes: 0 success, 1 failed, 2 usage, 3 waiting on a person, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    *(run.run, chat.chat, inbox.pending, inbox.answer, inbox.resume, inbox.cancel, logs.logs, run.compact, new.new),
    *(install.tools, install.models, runners.runners, runs.cost, install.brief, install.doctor, bundle.bundle),
    *(serve.serve, worker.worker, serve.token, serve.mcp, runners.acp, project.trust, completion.completion, demo.demo),
):
    app.command()(command)
for module in (agents, runs, sessions, schedules, memory, secrets):
    app.add_typer(module.app, name=module.__name__.rpartition(".")[2])
app.command("open")(serve.open_)
app.add_typer(worker.app, name="store")
app.add_typer(install.skill, name="skill")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"oarlock {version('oarlock')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    if completion.VARIABLE in os.environ:
        from typer.completion import completion_init  # type: ignore[attr-defined]

        completion_init()
    app(prog_name="oarlock")
