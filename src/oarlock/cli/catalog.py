"""The commands as a table, so that listing them imports none, and using one imports and builds only that."""

from importlib import import_module
from typing import Any

import typer
from typer.main import get_group

from oarlock.cli.values import spare_checks

COMPLETION_VARIABLE = "_OARLOCK_COMPLETE"
#: In the order of `--help`: where each is in this package, and its line there.
CATALOG = {
    "run": ("run.run", "Give an agent a prompt."),
    "chat": ("chat.chat", "Talk with an agent, on any runner."),
    "pending": ("inbox.pending", "List the requests that wait for a person."),
    "answer": ("inbox.answer", "Answer a request, and continue its run here."),
    "resume": ("inbox.resume", "Continue a run whose process is gone, from its log."),
    "cancel": ("inbox.cancel", "Cancel a run, wherever it is."),
    "logs": ("logs.logs", "Print what happened, with each event's number."),
    "compact": ("run.compact", "Replace a session's history by a summary."),
    "new": ("new.new", "Make an agent by answering questions."),
    "tools": ("install.tools", "List the tools that agents can name."),
    "models": ("install.models", "List the models, with their prices."),
    "runners": ("runners.runners", "List the agents that --runner takes."),
    "cost": ("runs.cost", "Show what was spent."),
    "brief": ("install.brief", "Print what this install can do, for writing an agent."),
    "doctor": ("install.doctor", "Check the keys, the store, the agents and the programs."),
    "bundle": ("bundle.bundle", "Write a pip-installable copy of the runtime."),
    "serve": ("serve.serve", "Serve the web page and the HTTP API."),
    "worker": ("worker.worker", "Take up runs that have no process, and fire schedules."),
    "token": ("serve.token", "Print the token that the HTTP API asks for."),
    "mcp": ("serve.mcp", "Offer the saved agents as the tools of an MCP server."),
    "acp": ("runners.acp", "Serve an agent to an ACP editor."),
    "trust": ("project.trust", "Let a project's own files allow tools and start MCP servers."),
    "completion": ("completion.completion", "Print a shell's completion script."),
    "demo": ("demo.demo", "Watch an agent fix a failing test."),
    "open": ("serve.open_", "Open the web page, signed in."),
    "agents": ("agents.app", "List, add, change and delete saved agents."),
    "runs": ("runs.app", "List runs, show one, run one again, and compare two."),
    "sessions": ("sessions.app", "List, copy, rewind and delete stored sessions."),
    "schedules": ("schedules.app", "Run agents at set times."),
    "memory": ("memory.app", "Read, search and change what agents remember."),
    "secrets": ("secrets.app", "Store and delete secrets."),
    "store": ("worker.app", "Work on a whole store."),
    "skill": ("install.skill", "Teach Claude Code to write agents here."),
}


def built(name: str) -> Any:
    place, summary = CATALOG[name]
    module, _, attribute = place.partition(".")
    found = getattr(import_module(f"oarlock.cli.{module}"), attribute)
    holder = typer.Typer(add_completion=False, rich_markup_mode=None)
    if isinstance(found, typer.Typer):
        holder.add_typer(found, name=name, short_help=summary)
    else:
        holder.command(name, short_help=summary)(found)
    command = get_group(holder).commands[name]
    for each in (command, *getattr(command, "commands", {}).values()):
        spare_checks(each)
    return command
