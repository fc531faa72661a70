"""`oarlock schedules`."""

from datetime import datetime
from typing import Annotated, Literal

from typer import Argument, Option

from oarlock import Runtime, Schedule
from oarlock.cli.attend import attend
from oarlock.cli.command import JsonFlag, StoreFlag, execute, group
from oarlock.cli.completion import agent_names
from oarlock.cli.render import show_list
from oarlock.cli.terminal import say, say_json
from oarlock.protocol.codec import encode

app = group("Run agents at set times.")
Name = Annotated[str, Argument(help="The schedule.")]


def _next(schedule: Schedule) -> str:
    from zoneinfo import ZoneInfo

    if schedule.next_at is None:
        return "paused"
    return f"next at {datetime.fromtimestamp(schedule.next_at, ZoneInfo(schedule.timezone)):%Y-%m-%d %H:%M %Z}"


def _show(schedule: Schedule, as_json: bool) -> None:
    say_json(encode(schedule)) if as_json else say(f"{schedule.name}: {_next(schedule)}.")


@app.command("list")
def list_(store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """List the schedules. `oarlock runs --schedule NAME` has one's runs."""

    async def body(rt: Runtime) -> None:
        found = await rt.schedules.list()
        show_list(found, as_json, lambda s: (s.name, s.agent, s.cron, _next(s), s.note), "There are no schedules.")

    execute(store, body)


@app.command()
def add(
    name: Name,
    agent: Annotated[str, Option(metavar="NAME", help="A saved agent, or NAME@3.", autocompletion=agent_names)],
    cron: Annotated[str, Option(help="Minute, hour, day, month and weekday: '0 3 * * 1-5'. Or @daily.")],
    input: Annotated[str, Option(help="What the agent is given.")],
    timezone: Annotated[str, Option(help="That of --cron, such as Europe/Berlin.")] = "UTC",
    missed: Annotated[Literal["once", "skip"], Option(help="Make up for missed times with one run, or not.")] = "once",
    overlap: Annotated[
        Literal["skip", "allow"], Option(help="Whether to start a run while its last has not ended.")
    ] = "skip",
    cwd: Annotated[str, Option(metavar="DIR", help="The working directory.")] = ".",
    replace: Annotated[bool, Option("--replace", help="Replace the schedule of that name, if there is one.")] = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a schedule. It fires while `oarlock serve` or `oarlock worker` is running, or an app with timers."""

    async def body(rt: Runtime) -> None:
        made = await rt.schedules.create(
            name,
            agent=agent,
            cron=cron,
            input=input,
            timezone=timezone,
            missed=missed,
            overlap=overlap,
            cwd=cwd,
            replace=replace,
        )
        _show(made, as_json)
        if len(made.cron.split()) == 6:
            say("That cron line has six fields, so its first is the seconds.", "yellow")
        say("It fires while `oarlock serve` or `oarlock worker` is running.", "dim")
        say(f"To try it now: oarlock schedules fire {name}", "dim")

    execute(store, body)


@app.command()
def pause(name: Name, store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Stop firing a schedule."""

    async def body(rt: Runtime) -> None:
        _show(await rt.schedules.pause(name), as_json)

    execute(store, body)


@app.command()
def resume(name: Name, store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Fire a paused schedule again, from its next time on."""

    async def body(rt: Runtime) -> None:
        _show(await rt.schedules.resume(name), as_json)

    execute(store, body)


@app.command()
def fire(name: Name, store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Run a schedule's agent now, here."""

    async def body(rt: Runtime) -> int:
        run = await rt.schedules.fire(name)
        return await attend(rt, run.session_id, run.events(), as_json)

    execute(store, body)


@app.command()
def delete(name: Name, store: StoreFlag = None) -> None:
    """Delete a schedule. Its runs stay."""

    async def body(rt: Runtime) -> None:
        await rt.schedules.delete(name)
        say(f"Deleted {name}.")

    execute(store, body)
