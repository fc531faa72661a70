"""`oarlock logs`."""

from typing import Annotated

from typer import Argument, Option

from oarlock import Event, Runtime, encode_event
from oarlock.cli.command import JsonFlag, StoreFlag, execute
from oarlock.cli.render import brief, dollars, node_line
from oarlock.cli.terminal import say, say_json


def logs(
    id: Annotated[str, Argument(help="A session or a run.")],
    follow: Annotated[bool, Option("--follow", "-f", help="Go on with new events; for a run, to its end.")] = False,
    after: Annotated[int, Option(metavar="N", help="Start after this event.")] = 0,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Print what happened, with each event's number. Leaving this does not stop the run."""

    async def body(rt: Runtime) -> None:
        async for event in rt.events(id, after=after, follow=follow):
            if as_json:
                say_json(encode_event(event))
            elif text := _told(event):
                say(f"{event.seq:>5}  " + text.replace("\n", "\n       "), err=False)

    execute(store, body)


def _told(event: Event) -> str | None:
    match event.type:
        case "child":
            return (text := _told(event.event)) and f"{'  ' * event.depth}{event.agent}: {text}"
        case "run_started":
            return f"{event.run_id} started"
        case "run_resumed":
            return "recovered from a process that died" if event.recovered else "resumed"
        case "user":
            return f"{'' if event.source == 'user' else event.source}> {event.text}"
        case "assistant" | "notice":
            return event.text.strip()
        case "tool_started":
            return f"[{event.name}] {event.summary}"
        case "tool_result":
            return f"  {'error' if event.is_error else 'result'} of {event.name}: {brief(event.text)}"
        case "request_opened":
            return f"{event.request.id} asks: {event.request.question}"
        case "request_closed":
            answer = event.answer
            said = f"{answer.decision} {answer.text}{' (expired)' * answer.expired}" if answer else "unanswered"
            return f"{event.request_id} closed: {said}".strip()
        case "node":
            return node_line(event)
        case "step_retried":
            return f"trying again: {event.reason}"
        case "compacted":
            return f"compacted about {event.tokens_before:,} tokens"
        case "rewound":
            return f"rewound to event {event.to}"
        case "forked":
            return f"forked from {event.source} at its event {event.at}"
        case "result":
            return f"{event.status}, {dollars(event.cost_usd)}" + (f": {event.error.message}" if event.error else "")
    return None
