"""Who may have what: the checks of Host, Origin and token, before a body is read."""

import hmac
import re
from collections.abc import Sequence
from typing import Any

from oarlock.protocol.api import ErrorBody, Problem
from oarlock.protocol.codec import encode
from oarlock.protocol.errors import AccessError, ConfigError
from oarlock.runtime import token as tokens
from oarlock.server import page
from oarlock.store import location

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
#: The first says nothing but that the server is up. The second takes a ticket, and so only a short body.
OPEN_PATHS = ("/api/health", "/api/sign-in")

_HOST = re.compile(r"([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?")
_ORIGIN = re.compile(rf"https?://({_HOST.pattern})")
_ALWAYS = [
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"default-src 'none'; frame-ancestors 'none'; sandbox"),
    (b"cache-control", b"no-store"),
]
_PREFLIGHT = [
    (b"access-control-allow-methods", b"GET, POST, PUT, PATCH, DELETE"),
    (b"access-control-allow-headers", b"authorization, content-type, idempotency-key, last-event-id"),
    (b"access-control-max-age", b"600"),
]


class Guard:
    def __init__(self, app: Any, token: str | bool, hosts: Sequence[str], origins: Sequence[str]) -> None:
        self._app, self._home = app, location.home()
        self._token = token if isinstance(token, bool) else tokens.checked(str(token), "`token`")
        self._hosts = _each(hosts, _HOST, "a host, such as agents.example.com")
        self._origins = _each(origins, _ORIGIN, "an origin, such as https://app.example.com")
        if token is True:
            tokens.current(self._home)

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await (
                self._app(scope, receive, send) if scope["type"] == "lifespan" else send({"type": "websocket.close"})
            )
            return None
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        origin, prefix = headers.get("origin", "").lower(), scope.get("root_path", "").rstrip("/")
        path = scope["path"].removeprefix(prefix) if scope["path"].startswith(f"{prefix}/") else scope["path"]
        added = _ALWAYS
        if origin in self._origins:
            added = [*added, (b"access-control-allow-origin", origin.encode()), (b"vary", b"origin")]
        if problem := self._foreign_host(headers, scope.get("server")):
            return await _respond(send, 403, added, problem)
        # Before the other checks, so that a link from elsewhere opens the page.
        if scope["method"] in ("GET", "HEAD") and (asset := page.assets().get(path)):
            fresh = asset.etag in headers.get("if-none-match", "")
            return await _send(send, 304 if fresh else 200, asset.headers, b"" if fresh else asset.data)
        if problem := self._foreign_page(headers, origin):
            return await _respond(send, 403, added, problem)
        if scope["method"] == "OPTIONS" and origin in self._origins:
            return await _respond(send, 204, added + _PREFLIGHT, None)
        if path not in OPEN_PATHS and not self._admits(headers.get("authorization", "")):
            problem = "Send the header `Authorization: Bearer TOKEN`, with what `oarlock token` prints on the server."
            return await _respond(send, 401, [*added, (b"www-authenticate", b"Bearer")], problem)

        async def with_headers(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        await self._app({**scope, "path": path, "root_path": "", "prefix": prefix}, receive, with_headers)
        return None

    def _foreign_host(self, headers: dict[str, str], server: Any) -> str | None:
        """A name that an attacker controls can be made to point here, so only known ones are answered."""
        host = headers.get("host", "").lower()
        name = found[1] if (found := _HOST.fullmatch(host)) else ""
        address = (server[0], f"[{server[0]}]") if server and re.fullmatch(r"[0-9a-f:.]+", server[0]) else ()
        if name not in (*LOOPBACK, *address, *self._hosts) and host not in self._hosts:
            return f"The host {host!r:.100} is not allowed. If it is yours, add it with --allow-host, or `hosts`."
        return None

    def _foreign_page(self, headers: dict[str, str], origin: str) -> str | None:
        if not origin:
            # A browser names no origin when a page of another site loads a URL as an image or a link.
            return (
                "A page of another site may not call this."
                if headers.get("sec-fetch-site", "").endswith("-site")
                else None
            )
        site = found[1] if (found := _ORIGIN.fullmatch(origin)) else None
        if site != headers.get("host", "").lower() and site not in self._hosts and origin not in self._origins:
            return (
                f"The origin {origin!r:.100} is not allowed. If it is yours, add it with --allow-origin, or `origins`."
            )
        return None

    def _admits(self, authorization: str) -> bool:
        if self._token is False:
            return True
        try:
            # Read anew, so that `oarlock token --new` takes effect at once.
            wanted = tokens.current(self._home) if self._token is True else self._token
        except ConfigError:
            return False
        scheme, _, given = authorization.partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), wanted.encode())


def _each(values: Sequence[str], pattern: re.Pattern[str], wanted: str) -> frozenset[str]:
    found = [str(value).lower().rstrip("/") for value in ([values] if isinstance(values, str) else values)]
    for value in found:
        if not pattern.fullmatch(value):
            raise ConfigError(f"{value!r:.100} is not {wanted}. There are no wildcards.")
    return frozenset(found)


async def _respond(send: Any, status: int, headers: list[tuple[bytes, bytes]], problem: str | None) -> None:
    body = encode(ErrorBody(Problem(AccessError.code, problem))) if problem else b""
    await _send(send, status, [*headers, (b"content-type", b"application/json")] if body else headers, body)


async def _send(send: Any, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
    length = [(b"content-length", b"%d" % len(body))] if body else []
    await send({"type": "http.response.start", "status": status, "headers": headers + length})
    await send({"type": "http.response.body", "body": body})
