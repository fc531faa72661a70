"""Putting a request to the person at the terminal."""

import re

from oarlock import Answer, ConfigError, Request
from oarlock.cli.terminal import read_line, say
from oarlock.protocol.answers import answer_to


async def ask(request: Request) -> Answer | None:
    """None means later."""
    while (line := await read_line(f"  {_keys(request)}: ")) is not None:
        if line.lower() in (("",) if request.kind == "question" else ("l", "later")):
            break
        try:
            if answer := _reply(request, line) if request.kind == "question" else _decision(request, line):
                return answer_to(request, answer)
        except ConfigError as error:
            say(f"  {error}", "red")
    return None


def _keys(request: Request) -> str:
    if request.kind == "question":
        wanted = "numbers, with commas between" if request.multiple else "a number" if request.options else "an answer"
        return f"Type {wanted}, or nothing to decide later"
    grant = "edits too" if request.kind == "plan" else f"{request.grant!s:.60} for this session"
    return f"y = allow, {f'a = allow {grant}, ' if request.grant else ''}n [reason] = deny, l = decide later"


def _decision(request: Request, line: str) -> Answer | None:
    word, _, rest = line.partition(" ")
    if line.lower() in ("y", "yes", "allow"):
        return Answer("allow")
    if line.lower() in ("a", "always", "allow_session"):
        return Answer("allow_session")
    return Answer("deny", rest.strip()) if word.lower().rstrip(",") in ("n", "no", "deny") else None


def _reply(request: Request, line: str) -> Answer:
    if not request.options:
        return Answer("reply", line)
    numbered = {str(number): option for number, option in enumerate(request.options, 1)}
    parts = re.split(r"[,\s]+", line)
    return Answer("reply", choices=tuple(map(numbered.__getitem__, parts)) if set(parts) <= set(numbered) else (line,))
