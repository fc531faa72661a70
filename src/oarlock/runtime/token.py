"""The token that the HTTP API asks for."""

import os
from contextlib import suppress
from pathlib import Path

from oarlock.protocol.errors import ConfigError
from oarlock.store import location

FILE = "token"
VARIABLE = "OARLOCK_TOKEN"
SHORTEST = 16


def stored(home: Path) -> str:
    with suppress(OSError, ValueError):
        return (home / FILE).read_text("utf-8-sig").strip()
    return ""


def current(home: Path, *, new: bool = False) -> str:
    """That of the environment; or else the stored one, which is made if there is none."""
    if given := os.environ.get(VARIABLE, "").strip():
        if new:
            raise ConfigError(f"The token is the one in {VARIABLE}. Change it there.")
        return checked(given, VARIABLE)
    if new or not (found := stored(home)):
        try:
            if new:
                (home / FILE).unlink(missing_ok=True)
            location.write_private(home / FILE, f"oar_{os.urandom(24).hex()}\n".encode())
        except OSError as error:
            raise ConfigError(f"Cannot write {home / FILE}: {error.strerror}. Set {VARIABLE} instead.") from None
        found = stored(home)
    return checked(found, str(home / FILE))


def checked(token: str, source: str) -> str:
    if len(token) < SHORTEST or not (token.isascii() and token.isprintable()) or " " in token:
        raise ConfigError(f"The token in {source} must be {SHORTEST} or more ASCII characters, with no spaces.")
    return token
