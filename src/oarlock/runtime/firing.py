"""When a schedule is due, and starting its run just once."""

import hashlib
import time
from datetime import datetime

from msgspec.structs import replace

from oarlock.protocol.errors import (
    ConfigError,
    MissingCodeError,
    NotFoundError,
    SessionBusyError,
)
from oarlock.protocol.records import Schedule
from oarlock.protocol.spec import Setup
from oarlock.runtime import references
from oarlock.runtime.detaching import checked, leave
from oarlock.runtime.host import Host
from oarlock.runtime.opening import Start
from oarlock.runtime.prompt import Prompt
from oarlock.runtime.replica import Replica
from oarlock.runtime.run import Run
from oarlock.runtime.services import Services
from oarlock.store import lookups, schedules

#: A time that has passed by more than this was missed.
LATE_SECONDS = 300
ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def time_after(schedule: Schedule, moment: float, *, reverse: bool = False) -> float | None:
    from zoneinfo import ZoneInfo

    from cronsim import CronSim

    start = datetime.fromtimestamp(moment, ZoneInfo(schedule.timezone))
    times = (found.timestamp() for found in CronSim(ALIASES.get(schedule.cron, schedule.cron), start, reverse))
    # In the hour that a change of the clocks repeats, a local time may lie on the wrong side.
    return next((found for found in times if (found < moment if reverse else found > moment)), None)


async def start_run(services: Services, schedule: Schedule, session_id: str) -> Run:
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
            await start_run(services, schedule, session_id)
    except SessionBusyError:
        pass
    except (ConfigError, NotFoundError) as error:
        if schedule.host == services.host_id:
            said = f"It could not start: {error}"
            await schedules.change(store, schedule.name, lambda old: old and replace(old, note=said))
        raise
    runs, next_at = await lookups.runs(store, session_id), time_after(schedule, now)

    def advanced(old: Schedule | None) -> Schedule | None:
        if old is None or old.next_at != schedule.next_at:
            return old
        return replace(
            old, next_at=next_at, note="" if runs else note or "", last_run_id=runs[0].id if runs else old.last_run_id
        )

    await schedules.change(store, schedule.name, advanced)


async def _why_not(services: Services, schedule: Schedule, now: float) -> str:
    if schedule.missed == "skip" and now - (time_after(schedule, int(now) + 1, reverse=True) or now) > LATE_SECONDS:
        return "A time was missed, as no runtime was there to fire it."
    if schedule.overlap == "skip" and (run := await lookups.unfinished_run(services.store, schedule.name)):
        return f"A time was passed over, as {run.id} was still {run.status}."
    return ""
