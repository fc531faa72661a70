"""Showing a run's events: the answer on stdout, and progress on stderr."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from oarlock import Event, Request, Result, RunInfo, encode_event
from oarlock.cli.terminal import say, say_diff, say_json
from oarlock.protocol.codec import encode
from oarlock.protocol.events import NodeChanged

T = TypeVar("T")

_ENDINGS = {
    "cancelled": "Cancelled.",
    "refused": "The model refused.",
    "max_turns": "Stopped at the limit on turns.",
    "max_budget": "Stopped at the budget.",
}


def age(since: float) -> str:
    seconds = max(0, int(time.time() - since))
    size, unit = next(step for step in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")) if step[0] <= max(1, seconds))
    return f"{seconds // size}{unit}"


def dollars(cost: float | None) -> str:
    return "unpriced" if cost is None else f"${cost:.4f}"


def who(run: RunInfo) -> str:
    agent = run.agent + (f"@{run.version}" if run.version else "")
    return ": ".join(filter(None, (run.node, agent)))


def node_line(event: NodeChanged) -> str:
    again = f" (round {event.round})" if event.round > 1 else ""
    why = f": {brief(event.text)}" if event.text and event.status != "passed" else ""
    return f"{event.node} {event.status}{again}{why}"


def show_list(items: Sequence[T], as_json: bool, row: Callable[[T], Sequence[object]], empty: str) -> None:
    if as_json:
        say_json(encode({"items": items}))
    elif items:
        show_table([row(item) for item in items])
    else:
        say(empty, "dim")


def show_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip(), err=False)


def short_id(request: Request) -> str:
    return request.id[:12]


def show_request(request: Request, *, err: bool = True) -> None:
    # Indented, so that a command of several lines cannot pass for our own output.
    say(_indented(request.question), "yellow", err=err)
    if request.detail:
        say(_indented(request.detail), "dim" if request.kind == "permission" else None, err=err)
    for number, option in enumerate(request.options, 1):
        say(_indented(f"{number}. {option}"), err=err)
    if request.deadline:
        then = f", and then the answer is: {request.default.text}" if request.default else ""
        say(_indented(f"Open until {time.strftime('%Y-%m-%d %H:%M', time.localtime(request.deadline))}{then}"), err=err)
    if request.diff:
        say_diff(request.diff, err=err)


def _indented(text: str) -> str:
    return "  " + text.replace("\n", "\n  ")


def brief(text: str) -> str:
    line = " ".join(text[:1000].split())
    return line if len(line) <= 160 else line[:159] + "…"


class Printer:
    """On a terminal the answer streams. Into a pipe goes only the final text."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.seq = 0
        self._live = sys.stdout.isatty()
        self._spoke = False
        self._open_line: str | None = None
        self._streamed: set[str] = set()
        self._shown_diffs: set[str | None] = {None}

    def show(self, event: Event) -> None:
        self.seq = event.seq
        if self.as_json:
            say_json(encode_event(event))
            return
        match event.type:
            case "text_delta" if self._live:
                self._spoke = True
                self._stream("answer", event.text)
            case "thinking_delta" if self._live:
                self._stream("thinking", event.text)
            case "tool_output":
                self._streamed.add(event.call_id)
                self._stream(event.call_id, event.text)
            case "assistant":
                if self._live and event.text and not self._spoke:  # A graph's answer comes whole.
                    self._stream("answer", event.text)
                self._spoke = False
                self.end_line()
                if not self._live and event.stop_reason == "tool_use" and event.text.strip():
                    say(event.text.strip())
            case "child":
                self._progress(event.event, f"{'  ' * event.depth}{event.agent}: ")
            case _:
                self._progress(event, "")

    def _progress(self, event: Event, lead: str) -> None:
        match event.type:
            case "tool_started":
                self._line(f"{lead}[{event.name}] {event.summary}", "cyan")
            case "tool_result" if event.is_error:
                # Output that was streamed is on the screen already; the last line says what went wrong.
                text = event.text.rstrip().rpartition("\n")[2] if event.call_id in self._streamed else event.text
                self._line(f"{lead or '  '}{event.name}: {brief(text)}", "red")
            case "tool_result" if event.diff and event.diff not in self._shown_diffs:
                self.end_line()
                say_diff(event.diff)
            case "step_retried":
                wait = f" in {event.delay:.1f} s" if event.delay else ""
                self._line(f"{lead}Trying again{wait}: {event.reason}", "yellow")
            case "compacted":
                self._line(f"{lead}Compacted a context of about {event.tokens_before:,} tokens.", "dim")
            case "rewound":
                self._line(f"Rewound to event {event.to}.", "dim")
                for change in event.restored:
                    self._line(f"{'Restored' if change.after else 'Removed'} {change.path}", "green")
                for path, why in event.kept.items():
                    self._line(f"Left {path} as it is: {why}.", "yellow")
            case "node":
                self._line(lead + node_line(event), "red" if event.status in ("rejected", "failed") else "dim")
            case "notice":
                self._line(lead + event.text, "yellow")

    def ask(self, request: Request) -> None:
        self.end_line()
        self._shown_diffs.add(request.diff)
        show_request(request)

    def finish(self, result: Result) -> None:
        self.end_line()
        if not self.as_json and not self._live and result.text and result.status not in ("waiting", "error"):
            say(result.text.removesuffix("\n") if result.output is None else encode(result.output).decode(), err=False)
        if result.error:
            say(f"error: {result.error.message}", "red")
        elif result.status in _ENDINGS:
            say(_ENDINGS[result.status], "yellow")
        if self.as_json:
            return
        for request in result.pending:
            choices = "TEXT" if request.kind == "question" else "allow|deny"
            held = f"This runner cannot park, so {short_id(request)} ends when this command does:"
            say(held if request.held else f"Waiting for: oarlock answer {short_id(request)} {choices}")
            if request.diff not in self._shown_diffs or request.diff is None:
                show_request(request)
        if any(request.held and request.kind == "permission" for request in result.pending):
            say("To let it go on, answer on a terminal, or give a rule with --allow.")
        usage, cost = result.usage, dollars(result.cost_usd)
        say(
            f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {cost}, session {result.session_id}", "dim"
        )

    def end_line(self) -> None:
        if self._open_line:
            say("", err=self._open_line != "answer")
            self._open_line = None

    def _line(self, text: str, colour: str) -> None:
        self.end_line()
        say(text, colour)

    def _stream(self, stream: str, text: str) -> None:
        if self._open_line != stream:
            self.end_line()
        say(text, None if stream == "answer" else "dim", err=stream != "answer", end="")
        self._open_line = None if text.endswith("\n") else stream
