"""`Runtime.schedules`: saved agents that run at set times."""

import builtins
import time
from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from oarlock.protocol.errors import (
    ConfigError,
    ConflictError,
    NotFoundError,
    SpecError,
)
from oarlock.protocol.ids import new_id
from oarlock.protocol.names import name_problem, suggestion
from oarlock.protocol.records import Schedule
from oarlock.runtime import references
from oarlock.runtime.firing import ALIASES, start_run, time_after
from oarlock.runtime.options import StrPath, checked_options
from oarlock.runtime.prompt import Prompt
from oarlock.runtime.run import Run
from oarlock.runtime.services import Services
from oarlock.store import schedules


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
        return await self._change(name, lambda old: replace(old, next_at=old.next_at or time_after(old, time.time())))

    async def fire(self, name: str) -> Run:
        """Start a run now, whatever the times and `overlap` say."""
        run = await start_run(self._services, await self.get(name), new_id("ses"))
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
        next_at = time_after(new, new.created_at) if len(new.cron) <= 1000 else None
    except (CronSimError, ValueError) as error:
        advice = f"Write minute, hour, day, month and weekday, as in '0 3 * * 1-5'; or one of {', '.join(ALIASES)}."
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
