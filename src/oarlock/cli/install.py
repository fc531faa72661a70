"""What this install has: `oarlock tools`, `models`, `brief`, `doctor` and `skill`."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from oarlock import ConfigError, Finding, ModelInfo, Runtime, ToolInfo
from oarlock.cli import render
from oarlock.cli.command import FAILED, JsonFlag, StoreFlag, execute, execute_here, server_in
from oarlock.cli.terminal import say, say_json
from oarlock.protocol.codec import encode

skill = typer.Typer(help="Teach Claude Code to write agents here.", no_args_is_help=True, rich_markup_mode=None)

_SKILL = """\
---
name: oarlock
description: Write, change, run and schedule Oarlock agents and graphs. Use it when the user wants a saved agent, a \
workflow of several agents with checks, or a job that runs at set times.
---

1. Run `{0} brief`. It is generated from this install, and has the file format and the tools, models, runners,
   secrets and agents that exist here. Use only what it lists.
2. Write each agent as a YAML file in the project, by default under `agents/`. To change one that has no file, start
   from `{0} agents show NAME`. Give it the fewest tools that do the job, and a budget.
3. Run `{0} agents add --check FILE...`, and mend the field that an error names. Then add the files.
4. A run costs money and uses real tools, so ask the user first. Then try it with `{0} NAME "a small input"`, and
   read `{0} runs show ID`. Exit code 3 means that it waits for a person: tell the user, and do not answer for them.

Never put a secret in a file or on a command line. Ask the user to run `{0} secrets set NAME`, and write
`${{secret:NAME}}`.
"""


def tools(store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """List the tools that agents can name, and where each came from."""

    def row(info: ToolInfo) -> tuple[str, ...]:
        about = f"BROKEN: {info.error}" if info.error else render.brief(info.description.partition(". ")[0])[:80]
        return info.name, info.source, about if info.source == "builtin" else f"{about} ({info.origin})"

    async def body(rt: Runtime) -> None:
        render.show_list(await rt.tools.list(), as_json, row, "")
        if not (as_json or server_in(store)):
            say(f"Add your own in {rt.tools.folder}/*.py, and MCP servers in {rt.tools.mcp_file}.", "dim")

    execute(store, body)


def models(store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """List the tiers' models and those in config.toml, with their prices for a million tokens."""

    def row(info: ModelInfo) -> tuple[str, ...]:
        price = "unpriced" if info.input_usd is None else f"${info.input_usd:g} in, ${info.output_usd:g} out"
        window = f"{info.context_window:,} tokens" if info.context_window else ""
        return info.name, ", ".join(info.tiers), price, window, (info.problem or "ready").removeprefix(f"{info.name} ")

    async def body(rt: Runtime) -> None:
        render.show_list(await rt.models(), as_json, row, "")

    execute(store, body)


def brief(store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Print what this install can do: enough for a person or a model to write a valid agent."""

    async def body(rt: Runtime) -> None:
        text = await rt.brief()
        say_json(encode({"text": text})) if as_json else say(text, err=False, end="")

    execute(store, body)


def doctor(store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Check the keys, the store, the saved agents and the optional programs. It calls no model."""

    def row(finding: Finding) -> tuple[str, ...]:
        return finding.status.upper() if finding.status == "problem" else finding.status, finding.subject, finding.text

    async def body(rt: Runtime) -> int:
        render.show_list(found := await rt.doctor(), as_json, row, "")
        return FAILED if any(finding.status == "problem" for finding in found) else 0

    execute(store, body)


@skill.command()
def install(
    user: Annotated[
        bool, typer.Option("--user", help="In ~/.claude, for all projects, and not in this folder.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that differs.")] = False,
) -> None:
    """Write the skill to .claude/skills/oarlock."""

    async def body(rt: Runtime) -> None:
        path = (Path.home() if user else Path()) / ".claude/skills/oarlock/SKILL.md"
        data = _SKILL.format(
            "oarlock" if shutil.which("oarlock") else f"{shlex.quote(sys.executable)} -m oarlock"
        ).encode()
        try:
            if path.exists() and path.read_bytes() != data and not force:
                raise ConfigError(f"{path} is there already, and differs. To replace it, add --force.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
        say(f"Wrote {path}. Ask Claude Code for an agent, or type /oarlock.")

    execute_here("memory", body)
