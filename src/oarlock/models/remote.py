"""A model behind an HTTP API: one streamed attempt, priced, with every failure put into one line."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, suppress
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from oarlock.models import prices
from oarlock.models.anthropic import AnthropicWire
from oarlock.models.calls import wire_name
from oarlock.models.chat import ChatWire
from oarlock.models.contract import ModelRequest, Reply
from oarlock.models.endpoint import Endpoint
from oarlock.models.failures import model_error, one_line
from oarlock.models.http import ConnectionPool
from oarlock.models.providers import PROVIDERS
from oarlock.models.responses import ResponsesWire
from oarlock.models.sse import EventSplitter
from oarlock.models.wire import Reader, ReportedError, Wire
from oarlock.protocol.content import add_costs, files_in
from oarlock.protocol.errors import ConfigError, ModelError
from oarlock.protocol.events import TextDelta, ThinkingDelta

if TYPE_CHECKING:
    from collections.abc import AsyncGenerator

    from aiohttp import ClientResponse

WIRES: dict[str, type[Wire]] = {"anthropic": AnthropicWire, "chat": ChatWire, "responses": ResponsesWire}
MAX_STREAM_BYTES = 128 * 1024 * 1024
MAX_ERROR_BYTES = 64 * 1024


class HttpModel:
    def __init__(self, endpoint: Endpoint, pool: ConnectionPool, idle_timeout: float) -> None:
        self.name = f"{endpoint.provider}:{endpoint.id}"
        self.endpoint = endpoint
        self._pool, self._idle_timeout = pool, idle_timeout
        self._wire = WIRES[PROVIDERS[endpoint.provider].wire](endpoint)
        self._headers = {"content-type": "application/json", "user-agent": "oarlock", **self._wire.headers()}
        self._headers |= {name.lower(): value for name, value in endpoint.headers.items()}
        self._listing: prices.Listing | None = None

    @property
    def can_search(self) -> bool:
        pattern, said = PROVIDERS[self.endpoint.provider].searches_for, self.endpoint.config.web_search
        return pattern is not None and (bool(re.match(pattern, self.endpoint.id)) if said is None else said)

    async def is_priced(self) -> bool:
        """OpenRouter says what each reply cost."""
        return self.endpoint.provider == "openrouter" or bool((await self.listing()).tiers)

    async def listing(self) -> prices.Listing:
        """Its prices and context window, as far as they are known."""
        if self._listing is None:
            endpoint, own, listing = self.endpoint, self.endpoint.config, prices.Listing()
            if seller := PROVIDERS[endpoint.provider].priced_as:
                # Without the port: it says nothing about the price, and a local server's may change at each start.
                key = seller, re.sub(r":\d+", "", endpoint.base_url), endpoint.id
                listing = prices.cached(key) or await asyncio.to_thread(prices.look_up, key)
            tiers = ((0, own.prices),) if own.prices else listing.tiers
            self._listing = prices.Listing(tiers, own.context_window or listing.context_window)
        return self._listing

    async def stream(self, request: ModelRequest) -> AsyncIterator[TextDelta | ThinkingDelta | Reply]:
        if request.thinking_tokens is not None and self.endpoint.provider != "anthropic":
            raise ConfigError(f"thinking_tokens is for Anthropic's models. For {self.name}, use `effort`.")
        body = await self._wire.body(request)
        reader = self._wire.reader(
            lambda name: next((t.name for t in request.tools if wire_name(t.name) == name), name)
        )
        try:
            async with aclosing(self._events(body, request, reader)) as batches:
                async for batch in batches:
                    try:
                        for data in batch:
                            reader.feed(data)
                    finally:
                        for delta in _joined(reader):
                            yield delta
            if not reader.complete:
                raise ModelError(f"The stream from {self.endpoint.host} ended before its reply did.", retryable=True)
            reply = reader.reply()
        except ReportedError as error:
            raise self._refusal(None, error.args[0], {}, request) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            problem = self._line(f"{type(error).__name__}: {error}")
            raise ModelError(f"{self.endpoint.host} sent a malformed stream ({problem}).", retryable=True) from None
        if reply.cost_usd is None and reply.usage.input_tokens + reply.usage.output_tokens:
            fees = reply.searches * PROVIDERS[self.endpoint.provider].search_usd
            reply = replace(reply, cost_usd=add_costs((await self.listing()).cost(reply.usage), fees))
        yield replace(reply, notices=self._truncation(request, body, reply))

    async def _events(
        self, body: list[bytes], request: ModelRequest, reader: Reader
    ) -> "AsyncGenerator[list[bytes], None]":
        import aiohttp

        from oarlock.models.upload import Pieces

        endpoint, idle = self.endpoint, self._idle_timeout
        try:
            async with asyncio.timeout(idle):
                response = await (await self._pool.session()).post(
                    endpoint.base_url + self._wire.path,
                    data=Pieces(body),
                    headers=self._headers,
                    proxy=endpoint.proxy,
                    allow_redirects=False,
                )
            async with response:
                await self._check(response, request)
                splitter, size = EventSplitter(), 0
                while not reader.closed and (chunk := await self._read(response)):
                    if (size := size + len(chunk)) > MAX_STREAM_BYTES:
                        raise ModelError(f"{endpoint.host} sent a reply of more than {MAX_STREAM_BYTES >> 20} MB.")
                    yield splitter.feed(chunk)
                if not reader.closed:
                    yield splitter.feed(b"\n")  # Some servers leave out the last blank line.
                elif not response.content.is_eof():
                    # The connection can be used again only once the response has ended.
                    with suppress(TimeoutError, aiohttp.ClientError):
                        await asyncio.wait_for(response.content.wait_eof(), 0.25)
        except (aiohttp.ClientError, OSError) as error:
            way = f"{endpoint.host} through the proxy" if endpoint.proxy else endpoint.host
            if isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ConnectionTimeoutError):
                raise ModelError(f"Nothing came from {way} for {idle:g} s (idle_timeout).", retryable=True) from None
            cause = self._line(getattr(error, "strerror", None) or str(error) or type(error).__name__)
            lasting = isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL)
            raise ModelError(f"The connection to {way} failed: {cause}.", retryable=not lasting) from None

    async def _read(self, response: "ClientResponse") -> bytes:
        """Empty at the end. What has come already costs no timer."""
        if chunk := response.content.read_nowait():
            return chunk
        async with asyncio.timeout(self._idle_timeout):
            return await response.content.readany()

    async def _check(self, response: "ClientResponse", request: ModelRequest) -> None:
        if response.status == 200 and not response.content_type.endswith(("json", "html")):
            return
        body = b""
        while len(body) < MAX_ERROR_BYTES and (chunk := await self._read(response)):
            body += chunk[:MAX_ERROR_BYTES]
        if response.status >= 400 or b'"error"' in body:
            raise self._refusal(response.status if response.status >= 400 else None, body, response.headers, request)
        raise ModelError(
            f"{self.endpoint.base_url}{self._wire.path} answered {response.status} with "
            f"{self._line(response.content_type)}, not with an event stream. Check the base URL."
        )

    def _refusal(
        self, status: int | None, body: bytes, headers: Mapping[str, str], request: ModelRequest
    ) -> ModelError:
        endpoint = self.endpoint
        return model_error(
            status,
            body.decode(errors="replace"),
            headers,
            request.messages,
            host=endpoint.host,
            key_source=endpoint.key_source,
            secrets=self._secrets(),
        )

    def _secrets(self) -> list[str]:
        # Hiding a placeholder such as "x" would only garble the message.
        return [secret for secret in self.endpoint.secrets if len(secret) > 5]

    def _line(self, text: str) -> str:
        return one_line(text, self._secrets())

    def _truncation(self, request: ModelRequest, body: list[bytes], reply: Reply) -> tuple[str, ...]:
        """Ollama drops what does not fit its context, and says nothing. No text has eight bytes to a token."""
        counted, size = reply.usage.input_tokens, sum(map(len, body))
        if self.endpoint.provider != "ollama" or not 0 < counted < size // 8 - 500 or "warned" in request.cache:
            return ()
        if any(map(files_in, request.messages)):
            return ()
        request.cache["warned"] = True
        return (
            f"Ollama counted {counted} prompt tokens of about {size // 4} sent, so it is truncating the conversation. "
            "Raise OLLAMA_CONTEXT_LENGTH.",
        )


def _joined(reader: Reader) -> Iterator[TextDelta | ThinkingDelta]:
    """The deltas of one read from the network, joined."""
    deltas, reader.deltas = reader.deltas, []
    if deltas and "\ud800" <= deltas[-1][1][-1] <= "\udbff":  # Its other half is still to come.
        kind, text = deltas.pop()
        deltas.append((kind, text[:-1]))
        reader.deltas.append((kind, text[-1]))
    for kind, group in groupby(deltas, itemgetter(0)):
        yield (TextDelta if kind == "text" else ThinkingDelta)("".join(map(itemgetter(1), group)))
