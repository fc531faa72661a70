"""WebFetch: a public page, as Markdown."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from oarlock.protocol.access import Access
from oarlock.protocol.errors import ConfigError, ToolError
from oarlock.tools.arguments import invalid
from oarlock.tools.builtin.base import Arguments, Builtin
from oarlock.tools.contract import ToolContext, ToolReply
from oarlock.tools.files import MB
from oarlock.tools.threads import in_stoppable_thread, in_thread

if TYPE_CHECKING:
    from aiohttp import ClientSession, TCPConnector
    from yarl import URL

MAX_REDIRECTS = 10
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_HEADERS = {"user-agent": "oarlock", "accept": "text/markdown, text/html;q=0.9, */*;q=0.5"}


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ip.ipv4_mapped or ip.sixtofour or (ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None)
        if inner or ip not in _GLOBAL_UNICAST:
            return inner is not None and is_public(str(inner))
    return ip.is_global and not ip.is_multicast


class FetchArguments(Arguments):
    url: Annotated[str, Meta(min_length=1, max_length=8000, description="An http or https URL.")]


class WebFetch(Builtin[FetchArguments]):
    """`allow` names private networks that it may reach all the same. `resolver` gives a host's addresses."""

    description = "Fetch a public URL. A page comes back as Markdown, a PDF as its text and an image as itself."
    arguments = FetchArguments
    read_only = True
    local = False

    def __init__(
        self,
        *,
        allow: Sequence[str] = (),
        resolver: Callable[[str], Sequence[str]] | None = None,
        max_bytes: int = 10 * MB,
        timeout: float = 60,
    ) -> None:
        super().__init__()
        try:
            self._allowed = [ipaddress.ip_network(network) for network in allow]
        except ValueError as error:
            raise ConfigError(f"WebFetch(allow=...) takes a list of networks such as 10.0.0.0/8: {error}.") from None
        self._resolver, self._max_bytes, self._timeout = resolver, max_bytes, timeout

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        return Access("fetch", str(_checked(self.parse(input).url)), read_only=True)

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        import aiohttp

        url = _checked(self.parse(input).url)
        try:
            # No proxy: only a direct connection shows which address is reached.
            async with asyncio.timeout(self._timeout), aiohttp.ClientSession(connector=self._connector()) as http:
                return await self._fetch(http, url)
        except TimeoutError:
            raise ToolError(f"Cannot fetch {url}: it took more than {self._timeout:g} s.") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ToolError(f"Cannot fetch {url}: {getattr(error, 'strerror', None) or error}.") from None

    async def _fetch(self, http: "ClientSession", url: "URL") -> ToolReply:
        from oarlock.tools.builtin.pages import page_reply

        for _ in range(MAX_REDIRECTS + 1):
            async with http.get(url, headers=_HEADERS, allow_redirects=False) as response:
                if response.status in (301, 302, 303, 307, 308) and (to := response.headers.get("location")):
                    before, url = url, _checked(str(url.join(type(url)(to))))
                    if url.host != before.host:  # The rules have not seen that host.
                        return ToolReply(f"{before} redirects to {url}\nThat is another host; fetch it if you want it.")
                    continue
                if response.status >= 300:
                    raise ToolError(f"Cannot fetch {url}: the server answered {response.status} {response.reason}.")
                body = bytearray()
                async for chunk in response.content.iter_chunked(1 << 16):
                    body += chunk
                    if len(body) > self._max_bytes:
                        raise ToolError(f"Cannot fetch {url}: it is over the limit of {self._max_bytes:,} bytes.")
            return await in_stoppable_thread(page_reply, str(url), bytes(body), response.content_type, response.charset)
        raise ToolError(f"Cannot fetch {url}: it redirects more than {MAX_REDIRECTS} times.")

    def _connector(self) -> "TCPConnector":
        from aiohttp import TCPConnector
        from aiohttp.abc import AbstractResolver

        resolver = self._resolver

        class Given(AbstractResolver):
            async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[Any]:
                assert resolver
                found = {"hostname": host, "port": port, "proto": 0, "flags": socket.AI_NUMERICHOST}
                return [
                    found | {"host": address, "family": socket.AF_INET6 if ":" in address else socket.AF_INET}
                    for address in await in_thread(resolver, host)
                ]

            async def close(self) -> None:
                pass

        return TCPConnector(resolver=resolver and Given(), use_dns_cache=False, socket_factory=self._socket)

    def _socket(self, info: Any) -> socket.socket:
        """Every connection comes through here, with the very address that it is about to use."""
        family, kind, protocol, _, (address, *_) = info
        if not is_public(address) and not any(ipaddress.ip_address(address) in net for net in self._allowed):
            raise PermissionError(0, f"{address} is not a public address")
        return socket.socket(family, kind, protocol)


def _checked(text: str) -> "URL":
    from yarl import URL

    try:
        url = URL(text.strip())
    except ValueError as error:
        raise invalid(f"{text!r:.200} is not a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.host or url.user is not None or url.password is not None:
        raise invalid(f"{text!r:.200} must be an http or https URL, with no user name or password")
    return url.with_fragment(None)
