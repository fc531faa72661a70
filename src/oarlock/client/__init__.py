"""`connect`: the Runtime's operations, carried out by a server."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oarlock.client.runtime import RemoteRuntime


def connect(url: str = "http://127.0.0.1:2137", *, token: str | None = None, patience: float = 60.0) -> "RemoteRuntime":
    """Use it with `async with`. The token is by default OARLOCK_TOKEN or, for a loopback URL, this user's own.

    A stream that is cut goes on where it was, if the server is back within `patience` seconds.
    """
    from oarlock.client.runtime import RemoteRuntime
    from oarlock.client.transport import Transport

    return RemoteRuntime(Transport(url, token, patience))
