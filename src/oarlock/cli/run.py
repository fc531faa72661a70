"""`oarlock run` and `compact`."""

import os
import re
import select
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import asdict
from typer import Option

from oarlock import ConfigError, NotFoundError, Runtime
from oarlock.cli.attend import attend
from oarlock.cli.command import FAILED, JsonFlag, McpFlag, StoreFlag, execute
from oarlock.cli.render import Printer
from oarlock.cli.terminal import say
from oarlock.runtime.prompt import MAX_PROMPT_CHARS
from oarlock.tools.threads import in_thread

Text = str | None
Texts = list[str] | None


def run(
    prompt: Annotated[Text, typer.Argument(help="What to do. Piped input is added to it.")] = None,
    file: Annotated[Texts, Option("--file", "-f", metavar="FILE", help="Attach an image, a PDF or text.")] = None,
    model: Annotated[Text, Option(help="provider:id, or a tier: fast, default, reasoning.")] = None,
    fallback_model: Annotated[Text, Option(help="Takes over when the model is not available.")] = None,
    base_url: Annotated[Text, Option(metavar="URL", help="The model's endpoint.")] = None,
    effort: Annotated[Text, Option(help="low, medium, high, xhigh or max.")] = None,
    max_tokens: Annotated[int | None, Option(help="The most tokens in one reply.")] = None,
    context_window: Annotated[int | None, Option(help="The model's, in tokens, where it is not known.")] = None,
    output_schema: Annotated[Text, Option(metavar="FILE", help="A JSON Schema that the answer must fit.")] = None,
    system_prompt: Annotated[Text, Option(help="Replace the default system prompt.")] = None,
    append_system_prompt: Annotated[Text, Option(help="Add to the system prompt.")] = None,
    allowed_tools: Annotated[Texts, Option(metavar="A,B", help="Offer only these, and run them unasked.")] = None,
    disallowed_tools: Annotated[Texts, Option(metavar="A,B", help="Never offer these.")] = None,
    permission_mode: Annotated[Text, Option(help="default, acceptEdits, plan, dontAsk or bypassPermissions.")] = None,
    allow: Annotated[Texts, Option(metavar="RULE", help="Run matching calls unasked: 'Bash(git diff:*)'.")] = None,
    ask: Annotated[Texts, Option(metavar="RULE", help="Always ask about matching calls.")] = None,
    deny: Annotated[Texts, Option(metavar="RULE", help="Refuse matching calls: 'Read(.env)'.")] = None,
    sandbox: Annotated[bool | None, Option(help="Confine commands to the folders, with no network.")] = None,
    sandbox_network: Annotated[bool, Option("--sandbox-network", help="A sandbox with the network on.")] = False,
    mcp_config: McpFlag = None,
    project_files: Annotated[bool | None, Option(help="Read AGENTS.md, .claude and the like.")] = None,
    trust_project: Annotated[bool | None, Option(help="Let those files allow tools and start servers.")] = None,
    max_budget_usd: Annotated[float | None, Option(help="Stop once the run has cost this much.")] = None,
    max_turns: Annotated[int | None, Option(help="Stop after this many model calls.")] = None,
    cwd: Annotated[Text, Option(metavar="DIR", help="The working directory.")] = None,
    add_dir: Annotated[Texts, Option(metavar="DIR", help="Another folder that the agent may work in.")] = None,
    runner: Annotated[Text, Option(help="What drives the run.")] = None,
    resume: Annotated[Text, Option(metavar="ID", help="Go on with this session.")] = None,
    latest: Annotated[bool, Option("--continue", "-c", help="Go on with this folder's latest session.")] = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Give an agent a prompt."""
    options: dict[str, Any] = {
        "model": model,
        "fallback_model": fallback_model,
        "context_window": context_window,
        "base_url": base_url,
        "effort": effort,
        "max_tokens": max_tokens,
        "system_prompt": system_prompt,
        "append_system_prompt": append_system_prompt,
        "allowed_tools": _split(allowed_tools),
        "disallowed_tools": _split(disallowed_tools),
        "permission_mode": permission_mode,
        "sandbox": {"network": True} if sandbox_network else sandbox,
        "mcp_servers": mcp_config,
        "project_files": project_files,
        "trust_project": trust_project,
        "max_budget_usd": max_budget_usd,
        "max_turns": max_turns,
        "cwd": cwd,
        "add_dirs": add_dir,
        "runner": runner,
    }

    async def body(rt: Runtime) -> int:
        session_id = resume
        if latest and resume is not None:
            raise ConfigError("Give --resume or --continue, not both.")
        if latest and (session_id := await rt.latest_session(cwd or ".")) is None:
            raise NotFoundError("No session has worked in this folder yet. Leave out --continue.")
        if sandbox_network and sandbox is False:
            raise ConfigError("Give --sandbox-network or --no-sandbox, not both.")
        if output_schema is not None:
            options["output_type"] = _schema(output_schema)
        if rules := {name: _split(given) for name, given in (("allow", allow), ("ask", ask), ("deny", deny)) if given}:
            options["permissions"] = await _rules_of(rt, session_id) | rules
        session = await rt.open(resume=session_id, **options)
        text = "\n\n".join(filter(None, (prompt, await in_thread(_piped))))
        if not text.strip() and not file:
            raise ConfigError('Give a prompt: oarlock run "what to do", or pipe one in.')
        # A path on the command line is relative to the shell, whatever the session's own directory.
        async with session.query(text, attachments=[os.path.abspath(path) for path in file or ()]) as events:
            return await attend(rt, session.id, events, as_json)

    execute(store, body)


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


async def _rules_of(rt: Runtime, session_id: str | None) -> dict[str, Any]:
    """The logged lists, so that --allow on a resumed session does not drop its deny rules."""
    setups = [event.setup async for event in rt.events(session_id) if event.type == "configured"] if session_id else []
    return asdict(setups[-1].spec.permissions) if setups else {}


def _schema(path: str) -> dict[str, Any]:
    from oarlock.project.documents import json_object, read_text

    try:
        if schema := json_object(read_text(Path(path))):
            return schema
        raise ValueError("it is empty")
    except ValueError as error:
        raise ConfigError(f"Cannot use {path}: {error}.") from None


def _split(values: Texts) -> Texts:
    """At commas, but not at those inside a rule's brackets."""
    if values is None:
        return None
    return [name.strip() for value in values for name in re.findall(r"(?:\([^)]*\)|[^,])+", value) if name.strip()]


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if not select.select([sys.stdin], [], [], 2)[0]:
        say("Waiting for piped input. If there is none, add </dev/null to the command.", "dim")
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stdin:
            text = stdin.read(MAX_PROMPT_CHARS + 1)
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"The piped input is not UTF-8 text ({error.reason}). Attach images and PDFs with -f."
        ) from None
    if len(text) > MAX_PROMPT_CHARS:
        raise ConfigError(f"The piped input is longer than the limit of {MAX_PROMPT_CHARS:,} characters.")
    return text
