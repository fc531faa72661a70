"""Whether a session's log lets a new run begin, or its unfinished one go on."""

from oarlock.protocol.errors import ConfigError, NotFoundError, SessionBusyError
from oarlock.protocol.fold import RunState, Transcript
from oarlock.runners.contract import Agent

#: How often a run is taken over from a dead process. It may well be the run that kills them.
MAX_RECOVERIES = 5


def check_admitted(log: Transcript, *, new: bool) -> None:
    check_not_sealed(log)
    # A request that is held is gone with its process. If that lives, the claim fails.
    parked = (log.open_requests or log.run.result) and not any(request.held for request in log.run.requests)
    if new and is_next_in_queue(log.run):
        raise SessionBusyError(f"Session {log.session_id} has a queued run. Wait for it, resume it or cancel it.")
    if new and log.run.unfinished and parked:
        todo = f"Answer {', '.join(log.open_requests)}" if log.open_requests else "Resume it"
        raise SessionBusyError(f"Session {log.session_id} has a run that is waiting. {todo}, or cancel it.")
    if not new and not log.run.unfinished:
        raise NotFoundError(f"Session {log.session_id} has no unfinished run. Give it a prompt.")


def why_not_resumed(log: Transcript, agent: Agent, recovered: bool) -> str | None:
    if not agent.capabilities.durable:
        return f"The process of this run stopped, and the runner {agent.setup.spec.runner} cannot go on in another."
    if log.run.recoveries + recovered > MAX_RECOVERIES:
        return f"This run has lost its process {MAX_RECOVERIES + 1} times, so it is not tried again."
    return None


def check_not_sealed(log: Transcript) -> None:
    if log.sealed:
        raise ConfigError(
            f"Session {log.session_id} came from a file, whose options could run commands or send your key elsewhere. "
            "To go on with it, delete it and import it again with trust=True, or --trust."
        )


def is_next_in_queue(run: RunState) -> bool:
    """It has come out of the queue, and no process has taken it up yet."""
    return run.unfinished and run.started.queued and not run.resumed
