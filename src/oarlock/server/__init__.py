"""The HTTP API. It parses, calls the runtime and presents; importing this loads no web framework."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from oarlock.runtime.runtime import Runtime


def create_app(
    runtime: Runtime, *, token: str | bool = True, hosts: Sequence[str] = (), origins: Sequence[str] = ()
) -> Callable[[Any, Any, Any], Awaitable[None]]:
    """An ASGI app with the page and, under /api, the routes: to serve or to mount. You start and stop the runtime.

    `token` is by default what `oarlock token` prints. With False it asks for none, for use behind your own login.
    `hosts` are the names that it is reached by, beside localhost. Pages from `origins` may call it, with CORS.
    """
    from oarlock.server.app import application
    from oarlock.server.guard import Guard

    return Guard(application(runtime), token, hosts, origins)
