"""Logging a new run for a worker to take up, without hosting it."""

from oarlock.protocol.errors import ConfigError, SessionBusyError
from oarlock.protocol.ids import new_id
from oarlock.protocol.spec import Setup
from oarlock.runtime.admission import check_admitted
from oarlock.runtime.endings import run_started, stamped
from oarlock.runtime.journal import Journal
from oarlock.runtime.merging import needs_of
from oarlock.runtime.nesting import bind
from oarlock.runtime.opening import Ready, Start, news, opening, ready_from
from oarlock.runtime.options import NAMING_SECRETS, Options
from oarlock.runtime.replica import Replica
from oarlock.runtime.run import Run
from oarlock.runtime.services import Services


def detaches(services: Services, options: Options) -> bool:
    """A worker keeps a run whose code or keys only it is known to have."""
    needs = needs_of(options)
    code = needs or callable(options.get("runner")) or not all(isinstance(t, str) for t in options.get("tools") or ())
    if services.leaves and (literal := [name for name in NAMING_SECRETS if name in needs]):
        raise ConfigError(
            f"A value in `{literal[0]}` is never logged, so no worker would have it. Name a stored secret."
        )
    return services.detach and not (code and services.worker)


async def checked(services: Services, logged: Setup, options: Options) -> Ready:
    """As far as this process can tell. The worker checks the rest."""
    if logged.host not in (None, services.host_id) and not options and "hooks" not in logged.needs:
        await services.vault.refresh()
        return Ready(logged, {}, services.secrets(), [])
    return ready_from(await bind(services, logged, options, mid_run=False, for_a_worker=True))


async def leave(services: Services, replica: Replica, options: Options, new: Start) -> Run:
    services.check_open()
    if new.last and "SessionEnd" in (options.get("hooks") or {}):
        raise ConfigError(
            "A detached run has no handle to close, so its SessionEnd hook would not be called. Use Stop."
        )
    if services.store.in_memory and not services.worker:
        raise ConfigError("No worker can reach a store in memory, so a detached run would be lost.")
    log, root_id, run_id = replica.transcript, replica.root_id, new.run_id or new_id("run")

    def admitted() -> Setup:
        check_admitted(log, new=True)
        if log.run.unfinished:
            raise SessionBusyError(f"Session {root_id} is busy with a run. Wait for its result, or cancel it.")
        if (setup := log.setup or new.template) is None:
            raise services.store.missing("session", root_id)
        return setup

    if not new.template:
        await replica.refresh()
    ready = await checked(services, logged := admitted(), options)
    files = await new.prompt.files(ready.setup.cwd)
    with Journal(replica) as journal:
        await journal.claim(new=new.template is not None)
        if admitted() is not logged:
            ready = await checked(services, admitted(), options)
        setup, journal.lease.secrets = ready.setup, ready.secrets
        trace = services.trace_for(setup, root_id, run_id)
        events = [run_started(setup, schedule=new.schedule, queued=True, trace=trace), *news(ready, log)]
        events += await opening(new, files, ready, journal, run_id)
        await journal.conclude(lambda: stamped(events, root_id, run_id))
    return Run(services, root_id, run_id, log.run.started.seq - 1, options)
