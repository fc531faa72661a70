"""Requests, pages and streams over HTTP, with the server's errors raised as the runtime's."""

import asyncio
import io
import os
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec

from oarlock.models.http import ConnectionPool
from oarlock.protocol.api import MAX_BODY_BYTES, MAX_PAGE, ErrorBody, Page, Problem
from oarlock.protocol.codec import encode
from oarlock.protocol.errors import ConfigError, NotFoundError, OarlockError, SpecError, UnavailableError, error_for
from oarlock.runtime import token as tokens
from oarlock.store import location, lookups

T = TypeVar("T")

CONNECT_SECONDS = 10.0
#: Three heartbeats.
SILENCE_SECONDS = 45.0
#: For an answer that is no stream. The longest is that of a compaction.
ANSWER_SECONDS = 900.0
FIRST_DELAY, LONGEST_DELAY = 0.05, 1.0


def part(name: object, reserved: Collection[str] = ("pending", "latest", "import", "prune", "reindex")) -> str:
    """A name or an id as one segment of a path, where it must not be able to name another route."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w@-]*", name) or name in reserved:
        raise NotFoundError(f"There is nothing by the name or id {name!r:.100}.")
    return name


def raised(problem: Problem) -> OarlockError:
    error = error_for(problem.code, problem.message)
    if isinstance(error, SpecError) and problem.field:
        error.field, error.problem = problem.field, problem.message.partition(f"{problem.field}: ")[2]
    return error


class Transport:
    def __init__(self, url: str, token: str | None, patience: float) -> None:
        try:
            parts = urlsplit(url)
            if (
                parts.scheme not in ("http", "https")
                or not parts.hostname
                or parts.port == 0
                or re.search("[@?#]", url)
            ):
                raise ValueError
        except (ValueError, AttributeError, TypeError):
            raise ConfigError("A server's URL is like http://127.0.0.1:2137, with no password or query.") from None
        self.url, self._patience, self._pool = url.rstrip("/"), patience, ConnectionPool()
        self._token = os.environ.get(tokens.VARIABLE, "").strip() if token is None else token
        if self._token:
            tokens.checked(self._token, tokens.VARIABLE if token is None else "`token`")
        self._is_local = parts.hostname in ("localhost", "127.0.0.1", "::1")
        self._was_reached = False

    async def close(self) -> None:
        await self._pool.close()

    @asynccontextmanager
    async def _response(
        self, method: str, path: str, query: Mapping[str, Any], body: Any, silence: float = ANSWER_SECONDS
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        data = body if isinstance(body, bytes | None) else _encoded(body)
        if data and len(data) > MAX_BODY_BYTES:
            raise ConfigError(f"That takes {len(data):,} bytes, and a server takes {MAX_BODY_BYTES:,} at most.")
        token = self._token or (tokens.stored(location.home()) if self._is_local else "")
        headers = {"accept": "application/json, text/event-stream"} | (
            {"authorization": f"Bearer {token}"} if token else {}
        )
        headers["content-type"] = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        given = {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in query.items()
            if value is not None
        }
        try:
            async with (await self._pool.session()).request(
                method,
                f"{self.url}/api{path}",
                params=given,
                data=data and io.BytesIO(data),
                headers=headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence),
            ) as response:
                self._was_reached = True
                if response.status >= 300:
                    raise self._refusal(response.status, await response.read())
                yield response
        except (aiohttp.ClientError, OSError) as error:
            cause = os.strerror(error.errno or 0) if isinstance(error, OSError) and (error.errno or 0) > 0 else error
            raise UnavailableError(
                f"Cannot reach {self.url} ({cause or 'timed out'}). Is `oarlock serve` running?"
            ) from None

    def _refusal(self, status: int, body: bytes) -> OarlockError:
        try:
            return raised(msgspec.json.decode(body, type=ErrorBody).error)
        except ValueError:
            kind = UnavailableError if status >= 500 else ConfigError
            return kind(
                f"{self.url} answered with status {status}, and not as Oarlock does. Check the URL, or the proxy."
            )

    async def call(self, method: str, path: str, kind: Any = None, body: Any = None, /, **query: Any) -> Any:
        """`kind` is the type of the answer; bytes for a download, and None where there is none."""
        async with self._response(method, path, query, body) as response:
            data = await response.read()
        try:
            return data if kind is bytes else kind and msgspec.json.decode(data, type=kind)
        except ValueError as error:
            raise ConfigError(f"{self.url} gave an answer that this version cannot read: {error}.") from None

    async def get(self, path: str, kind: type[T], /, **query: Any) -> T:
        found: T = await self.call("GET", path, kind, **query)
        return found

    async def send(self, method: str, path: str, kind: type[T], body: Any = None, /, **query: Any) -> T:
        found: T = await self.call(method, path, kind, body, **query)
        return found

    async def items(
        self, path: str, kind: type[T], limit: int | None = None, after: Any = None, **query: Any
    ) -> list[T]:
        """From as many pages as it takes."""
        found, most, pages = list[T](), lookups.page(limit), Page[kind]  # type: ignore[valid-type]
        while True:
            page = await self.call("GET", path, pages, limit=min(most - len(found), MAX_PAGE), after=after, **query)
            found += page.items
            if (after := page.next) is None or len(found) >= most:
                return found

    async def stream(
        self, path: str, since: int | None, body: dict[str, Any] | None = None, **query: Any
    ) -> AsyncGenerator[bytes, None]:
        """The data of each event, once, until the server says that there are no more. With a `body`, it posts that."""
        failing_since, delay = None, FIRST_DELAY
        while True:
            try:
                asked, posted = ({}, body | {"after": since}) if body else (query | {"since": since}, None)
                async with self._response("POST" if body else "GET", path, asked, posted, SILENCE_SECONDS) as response:
                    async for fields in _frames(response):
                        if fields.get(b"event") == b"end":
                            return
                        if fields.get(b"event") == b"failure":
                            raise self._refusal(500, fields[b"data"])
                        failing_since, delay = None, FIRST_DELAY
                        since = int(fields[b"id"]) if b"id" in fields else since
                        if b"data" in fields:
                            yield fields[b"data"]
                raise UnavailableError(f"{self.url} keeps ending the stream.")
            except UnavailableError:
                failing_since = failing_since or time.monotonic()
                if not self._was_reached or time.monotonic() - failing_since >= self._patience:
                    raise
            await asyncio.sleep(delay)
            delay = min(2 * delay, LONGEST_DELAY)


def _encoded(body: Any) -> bytes:
    try:
        return encode(body)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"Only JSON data can be sent to a server: {error}.") from None


async def _frames(response: aiohttp.ClientResponse) -> AsyncIterator[dict[bytes, bytes]]:
    """One that is cut short is dropped, and comes again after the reconnection."""
    buffer = bytearray()
    async for chunk in response.content.iter_any():
        start = max(0, len(buffer) - 1)
        buffer += chunk
        if (end := buffer.rfind(b"\n\n", start)) >= 0:
            whole, buffer = bytes(buffer[:end]), buffer[end + 2 :]
            for frame in whole.split(b"\n\n"):
                yield {name: value for name, _, value in (line.partition(b": ") for line in frame.split(b"\n"))}
