"""`Runtime.schedules`: saved agents that run at set times."""

import builtins
import hashlib
import time
from collections.abc import Callable
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from oarlock.protocol.errors import (
    ConfigError,
    ConflictError,
    MissingCodeError,
    NotFoundError,
    SessionBusyError,
    SpecError,
)
from oarlock.protocol.ids import new_id
from oarlock.protocol.names import name_problem, suggestion
from oarlock.protocol.records import Schedule
from oarlock.protocol.spec import Setup
from oarlock.runtime import references
from oarlock.runtime.detaching import checked, leave
from oarlock.runtime.host import Host
from oarlock.runtime.opening import Start
from oarlock.runtime.options import StrPath, checked_options
from oarlock.runtime.prompt import Prompt
from oarlock.runtime.replica import Replica
from oarlock.runtime.run import Run
from oarlock.runtime.services import Services
from oarlock.store import lookups, schedules

#: A time that has passed by more than this was missed.
LATE_SECONDS = 300
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def _time_after(schedule: Schedule, moment: float, *, reverse: bool = False) -> float | None:
    from zoneinfo import ZoneInfo

    from cronsim import CronSim

    start = datetime.fromtimestamp(moment, ZoneInfo(schedule.timezone))
    times = (found.timestamp() for found in CronSim(_ALIASES.get(schedule.cron, schedule.cron), start, reverse))
    # In the hour that a change of the clocks repeats, a local time may lie on the wrong side.
    return next((found for found in times if (found < moment if reverse else found > moment)), None)


class Schedules:
    """A runtime with timers fires them. Each firing is a new session of the agent, as it is then."""

    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store

    async def create(
        self,
        name: str,
        *,
        agent: str,
        cron: str,
        input: str,
        timezone: str = "UTC",
        missed: Literal["once", "skip"] = "once",
        overlap: Literal["skip", "allow"] = "skip",
        cwd: StrPath = ".",
        replace: bool = False,
    ) -> Schedule:
        """`missed="once"` makes up for all missed times with one run. `overlap="skip"` passes over a time at which
        a run of it is still going on or waiting.
        """
        new = Schedule(
            name=name,
            agent=agent,
            input=input,
            cron=" ".join(str(cron).split()),
            timezone=timezone,
            missed=missed,
            overlap=overlap,
            cwd=str(checked_options({"cwd": cwd})["cwd"]),
            host=self._services.host_id,
            created_at=time.time(),
        )
        new = await _checked(self._services, new)

        def make(old: Schedule | None) -> Schedule:
            if old and not replace:
                raise ConflictError(f"The schedule {name} exists already. Replace it, or choose another name.")
            return _following(old, new) if old else new

        return await schedules.change(self._store, name, make) or new

    async def list(self) -> builtins.list[Schedule]:
        return await schedules.listed(self._store)

    async def get(self, name: str) -> Schedule:
        known = {item.name: item for item in await self.list()}
        if name not in known:
            raise NotFoundError(f"There is no schedule {name!r:.100}. {suggestion(str(name), known)}")
        return known[name]

    async def delete(self, name: str) -> None:
        """Its runs stay, and one that is going on finishes."""
        await schedules.change(self._store, (await self.get(name)).name, lambda old: None)

    async def pause(self, name: str) -> Schedule:
        return await self._change(name, lambda old: replace(old, next_at=None))

    async def resume(self, name: str) -> Schedule:
        """The times that passed during the pause are not made up for."""
        return await self._change(name, lambda old: replace(old, next_at=old.next_at or _time_after(old, time.time())))

    async def fire(self, name: str) -> Run:
        """Start a run now, whatever the times and `overlap` say."""
        run = await _start(self._services, await self.get(name), new_id("ses"))
        await self._change(name, lambda old: replace(old, last_run_id=run.id, note=""))
        return run

    async def _change(self, name: str, make: Callable[[Schedule], Schedule]) -> Schedule:
        found = await self.get(name)
        return await schedules.change(self._store, name, lambda old: old and make(old)) or found


def _following(old: Schedule, new: Schedule) -> Schedule:
    """An app that creates its schedules at each start must not lose a missed time, or undo a pause."""
    same_times = (old.cron, old.timezone) == (new.cron, new.timezone)
    next_at = old.next_at if same_times or old.next_at is None else new.next_at
    return replace(new, created_at=old.created_at, next_at=next_at, last_run_id=old.last_run_id)


async def _checked(services: Services, new: Schedule) -> Schedule:
    from zoneinfo import available_timezones

    from cronsim import CronSimError

    if problem := name_problem(new.name):
        raise SpecError(problem, "name")
    for field, choices in (("missed", ("once", "skip")), ("overlap", ("skip", "allow"))):
        if (value := getattr(new, field)) not in choices:
            raise SpecError(f"It cannot be {value!r:.50}. {suggestion(str(value), choices)}", field)
    if str(new.timezone) not in (zones := available_timezones()):
        city = [zone for zone in zones if zone.lower().endswith("/" + str(new.timezone).lower().replace(" ", "_"))]
        advice = f"Did you mean {min(city)!r}?" if city else suggestion(str(new.timezone), zones)
        advice = advice if advice.startswith("Did") else "Write it like Europe/Berlin, or UTC."
        raise SpecError(f"There is no time zone {new.timezone!r:.100}. {advice}", "timezone")
    try:
        next_at = _time_after(new, new.created_at) if len(new.cron) <= 1000 else None
    except (CronSimError, ValueError) as error:
        advice = f"Write minute, hour, day, month and weekday, as in '0 3 * * 1-5'; or one of {', '.join(_ALIASES)}."
        raise SpecError(f"{error} in {new.cron!r:.100}. {advice}", "cron") from None
    if next_at is None:
        raise SpecError(f"{new.cron!r:.100} names no time that will come.", "cron")
    field = "agent"
    try:
        await references.required(services, new.agent)
        field = "input"
        await Prompt(new.input).files(new.cwd)
        await services.vault.check_absent_from(new.input, "It")
    except (ConfigError, NotFoundError) as error:
        raise SpecError(str(error), field) from None
    return replace(new, next_at=next_at)


async def _start(services: Services, schedule: Schedule, session_id: str) -> Run:
    setup = Setup(spec=await references.required(services, schedule.agent), cwd=schedule.cwd)
    if schedule.host != services.host_id and (await checked(services, setup, {})).setup.host:
        raise MissingCodeError(f"The schedule {schedule.name} works on the files of the host {schedule.host!r}.")
    start = Start(Prompt(schedule.input), setup, schedule=schedule.name)
    if services.detach:
        return await leave(services, Replica(services.store, session_id), {}, start)
    host = Host(services, Replica(services.store, session_id), {}, start)
    after = await host.begun()
    return Run(services, session_id, host.run_id, after, {}, host)


async def fire_due(services: Services, schedule: Schedule) -> None:
    """The session's id follows from the time that is due, so of all who try, one can create it.

    If this process cannot run the agent, it raises and leaves the time to another.
    """
    store, now = services.store, time.time()
    session_id = (
        "ses_" + hashlib.sha256(f"{schedule.name} {schedule.created_at} {schedule.next_at}".encode()).hexdigest()[:16]
    )
    note = None if await lookups.runs(store, session_id) else await _why_not(services, schedule, now)
    try:
        if note == "":
            await _start(services, schedule, session_id)
    except SessionBusyError:
        pass
    except (ConfigError, NotFoundError) as error:
        if schedule.host == services.host_id:
            said = f"It could not start: {error}"
            await schedules.change(store, schedule.name, lambda old: old and replace(old, note=said))
        raise
    runs, next_at = await lookups.runs(store, session_id), _time_after(schedule, now)

    def advanced(old: Schedule | None) -> Schedule | None:
        if old is None or old.next_at != schedule.next_at:
            return old
        return replace(
            old, next_at=next_at, note="" if runs else note or "", last_run_id=runs[0].id if runs else old.last_run_id
        )

    await schedules.change(store, schedule.name, advanced)


async def _why_not(services: Services, schedule: Schedule, now: float) -> str:
    if schedule.missed == "skip" and now - (_time_after(schedule, int(now) + 1, reverse=True) or now) > LATE_SECONDS:
        return "A time was missed, as no runtime was there to fire it."
    if schedule.overlap == "skip" and (run := await lookups.unfinished_run(services.store, schedule.name)):
        return f"A time was passed over, as {run.id} was still {run.status}."
    return ""
