"""Telling a URL of each new request and each finished run: in order, and at least once."""

import asyncio
import hashlib
import hmac
import logging
import time
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp

from oarlock.protocol.codec import encode
from oarlock.protocol.errors import NotFoundError, OarlockError
from oarlock.protocol.records import Change
from oarlock.runtime import following
from oarlock.runtime.runs import Runs
from oarlock.runtime.services import Services
from oarlock.store import changes, lookups

#: If a secret of this name is stored, each body is signed with it.
SIGNING_SECRET = "WEBHOOK_SECRET"
TIMEOUT = 10.0
FIRST_DELAY, LONGEST_DELAY = 0.5, 60.0
GIVE_UP_SECONDS = 86_400
logger = logging.getLogger("oarlock")


class Webhook:
    """Its URL may itself be a credential, so it is neither stored nor logged."""

    def __init__(self, services: Services, url: str) -> None:
        self._services, self._url = services, url
        self._position = partial(changes.position, reader=hashlib.sha256(encode(url)).hexdigest())

    async def enrol(self) -> int:
        return await self._services.store.db.run(self._position, writes=True)

    async def deliver(self) -> None:
        store = self._services.store
        while True:
            try:
                async for change in following.changes(store, await self.enrol()):
                    if body := await self._body(change):
                        await self._send(change, encode(body))
                        await store.db.run(partial(self._position, reached=change.seq), writes=True)
            except OarlockError as error:
                logger.warning("The webhook will be tried again: %s", error)
                await asyncio.sleep(LONGEST_DELAY / 10)

    async def _body(self, change: Change) -> dict[str, Any] | None:
        """`text` is what a chat service shows. It holds nothing that a model wrote, as that could carry markup."""
        head = {"id": change.seq, "ts": change.ts}
        with suppress(NotFoundError):  # Its session has been deleted.
            if change.status == "opened":
                request, _ = await lookups.request(self._services.store, change.request_id or "")
                text = f"Run {change.run_id} waits for a person: oarlock answer {request.id}"
                return {"type": "request.opened", **head, "text": text, "request": request}
            if change.type == "run" and change.status not in ("queued", "running", "waiting"):
                run = await Runs(self._services).get(change.run_id)
                text = f"{run.agent or 'Run'} {run.id} has ended: {run.status}"
                return {"type": "run.finished", **head, "text": text, "run": run}
        return None

    async def _send(self, change: Change, body: bytes) -> None:
        delay = FIRST_DELAY
        while (problem := await self._post(body)) is not None:
            refused = isinstance(problem, int) and problem < 500 and problem not in (408, 429)
            if refused or time.time() - change.ts > GIVE_UP_SECONDS:
                logger.warning("The webhook did not take change %s (%s), which is left out.", change.seq, problem)
                return
            if delay == FIRST_DELAY:
                logger.warning("The webhook failed (%s), and will be tried again.", problem)
            await asyncio.sleep(delay)
            delay = min(2 * delay, LONGEST_DELAY)

    async def _post(self, body: bytes) -> int | str | None:
        vault, headers = self._services.vault, {"content-type": "application/json"}
        await vault.refresh()
        if SIGNING_SECRET in vault.names:
            headers["x-oarlock-signature"] = (
                "sha256=" + hmac.digest(vault.get(SIGNING_SECRET).encode(), body, "sha256").hex()
            )
        try:
            session = await self._services.pool.session()
            async with (
                asyncio.timeout(TIMEOUT),
                session.post(vault.filled(self._url), data=body, headers=headers, allow_redirects=False) as response,
            ):
                return None if response.status < 300 else response.status
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__
