"""Saying something to a session while its run goes on: steering that run, or queueing the next. Any process may."""

from typing import Any

from oarlock.protocol.errors import ConfigError, MissingCodeError, NotFoundError
from oarlock.protocol.events import Event, Queued, Steered
from oarlock.runners.hooks import hook_input
from oarlock.runtime import detaching
from oarlock.runtime.context import kept
from oarlock.runtime.endings import stamped
from oarlock.runtime.nesting import bind
from oarlock.runtime.opening import submitted
from oarlock.runtime.options import Options
from oarlock.runtime.prompt import Prompt
from oarlock.runtime.replica import Replica
from oarlock.runtime.services import Services


async def say(
    services: Services, replica: Replica, prompt: Prompt, options: Options, next_run_id: str | None
) -> int | None:
    """Steer, or with `next_run_id` queue. Returns the event's number, or None if no run is going on or waiting."""
    await replica.refresh()
    log, blobs = replica.transcript, dict[str, bytes]()
    if not (log.run.unfinished and log.setup):
        return None
    if log.setup.spec.graph and not next_run_id:
        raise ConfigError("A graph cannot be steered. Cancel it, or give it a question node.")
    await services.vault.refresh()
    secrets = services.secrets_for(log.session_id, options)
    hooks: Any = options.get("hooks") or {}
    setup = log.queue[-1].setup if log.queue and next_run_id else log.setup
    if next_run_id and detaching.detaches(services, options):
        setup, hooks, *_ = await detaching.checked(services, setup, options)
    elif next_run_id:
        binding = await bind(services, setup, options, mid_run=False)
        setup, hooks = binding.agent.setup, binding.agent.hooks
    guards = [name for name in setup.needs.get("hooks", ()) if name.startswith("UserPromptSubmit")]
    if guards and "UserPromptSubmit" not in hooks:
        raise MissingCodeError(f"This session's prompts go through hooks ({', '.join(guards)}). Pass `hooks` again.")
    about = hook_input("UserPromptSubmit", setup, log.session_id, next_run_id or log.run.id)
    files = await prompt.files(setup.cwd)
    content = await submitted(prompt.text, files, hooks, about, lambda file: kept(file, blobs, secrets))
    event: Event = Steered(content)
    if next_run_id:
        event = Queued(next_run_id, content, setup, services.trace_for(setup, log.session_id, next_run_id))
    while log.run.unfinished:
        try:
            events = stamped([event], log.session_id, log.run.id)
            done = await services.store.append(log.session_id, events, blobs=blobs, secrets=secrets)
            return done.entries[-1][0]
        except NotFoundError:
            await replica.refresh()
    return None
