"""The `oarlock` command."""

import typer

from oarlock.cli import chat, demo, inbox, logs, project, run, runners, sessions

app = typer.Typer(
    help="Run AI agents. Exit codes: 0 success, 1 failed, 2 usage, 3 waiting on a person, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (run.run, chat.chat, inbox.pending, inbox.answer, inbox.resume, inbox.cancel, logs.logs, run.compact):
    app.command()(command)
for other in (runners.runners, runners.acp, project.trust, demo.demo):
    app.command()(other)
app.add_typer(sessions.app, name="sessions")


def main() -> None:
    app(prog_name="oarlock")
