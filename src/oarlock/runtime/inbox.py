"""Acting on a run from outside: answering it, continuing it and cancelling it. Any process may."""

import asyncio
from contextlib import suppress
from functools import partial

from oarlock.protocol.answers import Said, answer_to
from oarlock.protocol.errors import (
    ConfigError,
    NotFoundError,
    OarlockError,
    RequestClosedError,
    SessionBusyError,
    UnavailableError,
)
from oarlock.protocol.events import CancelRequested, RequestClosed, Result
from oarlock.runtime.admission import check_admitted
from oarlock.runtime.endings import ending, result_of
from oarlock.runtime.host import GRACE
from oarlock.runtime.journal import Journal
from oarlock.runtime.merging import code_for
from oarlock.runtime.options import Options
from oarlock.runtime.replica import Replica
from oarlock.runtime.run import Run, is_for_others, take_up
from oarlock.runtime.services import Services
from oarlock.store import lookups


async def answer(
    services: Services, request_id: str, said: Said, options: Options, only: str | None = None, *, here: bool = False
) -> Run:
    """`here` is for a run that was hosted here, and so goes on here."""
    store = services.store
    found = await lookups.find(store, request_id, "request")
    (request, run_id), root_id = await lookups.request(store, found.id), found.root_id
    if only not in (None, root_id):
        raise NotFoundError(f"Request {request.id} belongs to session {root_id}, not to {only}.")
    closed = RequestClosed(request.id, answer_to(request, said), session_id=root_id, run_id=run_id)
    if request.held and not await store.is_owned(root_id):
        await (replica := Replica(store, root_id)).refresh()
        # A run of saved agents outlives the one that asked.
        if not (outlives := (setup := replica.transcript.setup) and setup.saved):
            await cancel(services, root_id, run_id)
        then = f" Resume {run_id} to go on." if outlives and replica.transcript.run.unfinished else ""
        raise RequestClosedError(f"Request {request.id} ended with the process of its runner, which cannot park.{then}")
    await services.vault.refresh()
    # A worker that came first would go on without the options.
    leaves, secrets = not here and _leaves(services, options), services.secrets_for(root_id, options)
    seq = (await store.append(root_id, [closed], secrets=secrets, enqueue=not options)).entries[-1][0]
    run = partial(Run, services, root_id, run_id, seq, options)
    # An owner cannot park past an answer, so a session that has one is being continued.
    if (host := services.local_owner(root_id)) and not host.leaving:
        return run(host)
    if leaves:
        return run()
    try:
        return run(await take_up(services, root_id, options))
    except (SessionBusyError, NotFoundError, UnavailableError):
        return run()
    except ConfigError as error:
        if not await lookups.orphans(store, root_id) or (not options and await is_for_others(services, root_id)):
            return run()
        return run(blocked=type(error)(f"The answer is stored. {error}"))


def _leaves(services: Services, options: Options) -> bool:
    """Whether a run that can go on is left to the workers."""
    if services.leaves and options:
        raise ConfigError(f"A worker will continue this run, so `{min(options)}` would have no effect.")
    return services.leaves


async def resume(services: Services, root_id: str, options: Options, *, here: bool = False) -> Run:
    if not here and _leaves(services, options):
        await (replica := Replica(services.store, root_id)).refresh()
        check_admitted(replica.transcript, new=False)
        if not await lookups.orphans(services.store, root_id):
            raise SessionBusyError(f"The run of session {root_id} is going on, or waits for a person.")
        return Run(services, root_id, replica.transcript.run.id, replica.seq, options)
    host = await take_up(services, root_id, options)
    return Run(services, root_id, host.run_id, await host.begun(), options, host)


async def attach(services: Services, id: str, after: int | None, options: Options) -> Run:
    found = await lookups.find(services.store, id, "session", "run")
    replica = Replica(services.store, await lookups.root(services.store, found.session_id))
    await replica.refresh()
    run_id = found.id if found.kind == "run" else replica.transcript.run.id
    if not run_id:
        raise NotFoundError(f"Session {found.id} has no run yet.")
    log = replica.transcript
    setup = next((queued.setup for queued in log.queue if queued.next_run_id == run_id), log.setup)
    superseded = run_id != log.run.id and run_id in log.results
    if not superseded and (extra := options.keys() - code_for(setup, options).keys()):
        raise ConfigError(f"attach takes only the code that a run needs, so {min(extra)} would have no effect.")
    last = replica.transcript.results.get(run_id)
    latest = last.seq - 1 if last and last.status != "waiting" else replica.seq
    after = latest if after is None else min(after, latest)
    return Run(services, found.root_id, run_id, after, options)


async def cancel(services: Services, root_id: str, run_id: str | None = None) -> Result | None:
    """End the session's unfinished run, or only that run if `run_id` is given. None if there was nothing to end."""
    replica = Replica(services.store, root_id)
    log = replica.transcript
    await replica.refresh()
    run = log.run
    if any(queued.next_run_id == run_id for queued in log.queue):
        raise ConfigError(f"Run {run_id} is queued, and can only be cancelled with the run ahead of it, {run.id}.")
    if not run.unfinished or run_id not in (None, run.id):
        return None
    if (host := services.local_owner(root_id)) and host.run_id == run.id:
        host.cancel()
        await host.done()
        await replica.refresh()
    deadline = asyncio.get_running_loop().time() + 2 * GRACE
    while run.unfinished:
        try:
            with Journal(replica) as journal:
                await journal.claim()
                await journal.conclude(lambda: ending(log, result_of(log, "cancelled")) if run.unfinished else [])
        except SessionBusyError:
            if asyncio.get_running_loop().time() > deadline:
                raise OarlockError(
                    f"The process that owns session {root_id} does not respond. The run will stop when it does."
                ) from None
            if not run.cancel_requested:
                with suppress(NotFoundError):
                    await services.store.append(root_id, [CancelRequested(session_id=root_id, run_id=run.id)])
            await asyncio.sleep(0.05)
            await replica.refresh()
    services.forget_code(log)
    return run.result
