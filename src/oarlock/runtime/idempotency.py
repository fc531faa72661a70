"""Starting a run at most once for a key, however often and from wherever it is asked for."""

import asyncio
import hashlib
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from oarlock.protocol.codec import encode
from oarlock.protocol.errors import ConfigError, ConflictError, NotFoundError, SessionBusyError, StoreError
from oarlock.protocol.ids import new_id
from oarlock.runtime import following
from oarlock.runtime.options import Options
from oarlock.runtime.prompt import Prompt
from oarlock.runtime.run import Run
from oarlock.runtime.services import Services
from oarlock.store import idempotency, lookups

MAX_KEY_CHARS = 255
#: How long a call waits for its twin, which has the session, to log the run.
TWIN_SECONDS = 1.0


class Repeatable(NamedTuple):
    """`target` is an agent, or a session's id."""

    target: Any
    prompt: Prompt
    options: Options

    def digest(self) -> str:
        def by_name(value: Any) -> Any:
            return os.fspath(value) if isinstance(value, os.PathLike) else getattr(value, "name", type(value).__name__)

        # A client sends its own folder unasked, and a retry may come from another.
        parts = self.target, self.prompt, {name: value for name, value in self.options.items() if name != "cwd"}
        plain = msgspec.to_builtins(parts, enc_hook=by_name, order="deterministic")
        return hashlib.sha256(encode(plain)).hexdigest()


async def once(
    services: Services, key: str | None, request: Repeatable, root_id: str, begin: Callable[[str, str], Awaitable[Run]]
) -> Run:
    """`begin` is given the ids for the session and the run. The store takes each only once."""
    if key is None:
        return await begin(root_id, new_id("run"))
    if not isinstance(key, str) or not 0 < len(key) <= MAX_KEY_CHARS:
        raise ConfigError(f"An idempotency key is text of 1 to {MAX_KEY_CHARS} characters.")
    wanted = idempotency.Claim(request.digest(), root_id, new_id("run"))
    claim = await idempotency.claim(services.store, hashlib.sha256(encode(key)).hexdigest(), wanted)
    if claim.request != wanted.request:
        raise ConflictError(f"That idempotency key was used for another request, which started {claim.run_id}.")

    async def started() -> Run | None:
        with suppress(NotFoundError):
            info = await lookups.run(services.store, claim.run_id)
            after = waited_at = info.seq - 1
            # A wait that has been answered since is not the run's result any more.
            async for event in following.events(services.store, info.id, 0, False):
                waited_at = event.seq if event.type == "result" and event.status == "waiting" else waited_at
                after = waited_at if event.type in ("request_closed", "run_resumed") else after
            return Run(services, claim.root_id, info.id, after, request.options)
        return None

    try:
        return await started() or await begin(claim.root_id, claim.run_id)
    except (SessionBusyError, StoreError):
        for _ in range(20):
            if run := await started():
                return run
            await asyncio.sleep(TWIN_SECONDS / 20)
        raise
