"""`query`, `create_agent` and `run_sync`: the runtime for those who do not want to manage one."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterable, Awaitable
from typing import Any, TypeVar, Unpack, overload

from oarlock.protocol.errors import ConfigError, checked
from oarlock.protocol.events import Event, Result
from oarlock.protocol.ids import check_own_id
from oarlock.runtime.agents import Spec
from oarlock.runtime.options import Options, checked_options
from oarlock.runtime.prompt import Attachments
from oarlock.runtime.services import TRACING_VARIABLE, Services
from oarlock.runtime.session import Session
from oarlock.runtime.stream import EventStream
from oarlock.store import location

T = TypeVar("T")

_VARIABLES = ("OARLOCK_HOME", "XDG_DATA_HOME", "HOME", "OARLOCK_HOST", TRACING_VARIABLE)
# On SQLite they hold no thread, file or socket while they are idle.
_defaults: dict[object, Services] = {}


def create_agent(
    *,
    agent: str | Spec | None = None,
    resume: str | None = None,
    id: str = "",
    store: str | None = None,
    **options: Unpack[Options],
) -> Session:
    """A new session, maybe of a saved `agent` and with an `id` of yours; or a stored one. Options override its own."""
    check_own_id(id, resume)
    return Session(_services(store), checked_options(options), resume, start_from=agent, new_session_id=id)


def _services(store: str | None) -> Services:
    key = (location.place_of(store), *map(os.environ.get, _VARIABLES))
    return _defaults.get(key) or _defaults.setdefault(key, Services(store, None))


def query(
    prompt: str,
    *,
    attachments: Attachments = (),
    agent: str | Spec | None = None,
    resume: str | None = None,
    store: str | None = None,
    **options: Unpack[Options],
) -> EventStream:
    """Run one prompt, and stream its events. The last is a `result`."""
    session = Session(_services(store), checked_options(options), resume, one_run=True, start_from=agent)
    return session.query(prompt, attachments=attachments)


@overload
def run_sync(work: Awaitable[T]) -> T: ...
@overload
def run_sync(work: AsyncIterable[Event]) -> Result: ...
def run_sync(work: Awaitable[Any] | AsyncIterable[Event]) -> Any:
    """From code that is not async, wait for `agent.prompt(...)` or any other call, or for the result of a `query`."""

    async def finish() -> Any:
        if isinstance(work, Awaitable):
            return await work
        return checked([event async for event in work if event.type == "result"][-1])

    if not isinstance(work, Awaitable | AsyncIterable):
        raise ConfigError(f"run_sync takes agent.prompt(...) or query(...), not a {type(work).__name__}.")
    if asyncio._get_running_loop():
        if inspect.iscoroutine(work):
            work.close()
        raise ConfigError("run_sync cannot be used inside a running event loop. Use `await` here.")
    return asyncio.run(finish())
