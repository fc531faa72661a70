"""`oarlock run`."""

import os
import re
import select
import sys
from typing import Annotated, Any

import typer
from typer import Option

from oarlock import ConfigError, NotFoundError, Runtime
from oarlock.cli.attend import attend
from oarlock.cli.command import JsonFlag, StoreFlag, execute
from oarlock.cli.terminal import say
from oarlock.runtime.prompt import MAX_PROMPT_CHARS
from oarlock.tools.threads import in_thread

Text = str | None
Texts = list[str] | None


def run(
    prompt: Annotated[Text, typer.Argument(help="What to do. Piped input is added to it.")] = None,
    file: Annotated[Texts, Option("--file", "-f", metavar="FILE", help="Attach an image, a PDF or text.")] = None,
    model: Annotated[Text, Option(help="provider:id, or a tier: fast, default, reasoning.")] = None,
    base_url: Annotated[Text, Option(metavar="URL", help="The model's endpoint.")] = None,
    effort: Annotated[Text, Option(help="low, medium, high, xhigh or max.")] = None,
    max_tokens: Annotated[int | None, Option(help="The most tokens in one reply.")] = None,
    system_prompt: Annotated[Text, Option(help="Replace the default system prompt.")] = None,
    append_system_prompt: Annotated[Text, Option(help="Add to the system prompt.")] = None,
    allowed_tools: Annotated[Texts, Option(metavar="A,B", help="Offer only these, and run them unasked.")] = None,
    disallowed_tools: Annotated[Texts, Option(metavar="A,B", help="Never offer these.")] = None,
    permission_mode: Annotated[Text, Option(help="default, acceptEdits, plan, dontAsk or bypassPermissions.")] = None,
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
        "base_url": base_url,
        "effort": effort,
        "max_tokens": max_tokens,
        "system_prompt": system_prompt,
        "append_system_prompt": append_system_prompt,
        "allowed_tools": _split(allowed_tools),
        "disallowed_tools": _split(disallowed_tools),
        "permission_mode": permission_mode,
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
        session = await rt.open(resume=session_id, **options)
        text = "\n\n".join(filter(None, (prompt, await in_thread(_piped))))
        if not text.strip() and not file:
            raise ConfigError('Give a prompt: oarlock run "what to do", or pipe one in.')
        # A path on the command line is relative to the shell, whatever the session's own directory.
        async with session.query(text, attachments=[os.path.abspath(path) for path in file or ()]) as events:
            return await attend(rt, session.id, events, as_json)

    execute(store, body)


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
