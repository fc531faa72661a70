"""The folders whose files the user lets run code and widen permissions: one marker file for each."""

import hashlib
import os
from pathlib import Path

from oarlock.protocol.errors import ConfigError


def _marker(home: Path, folder: Path) -> Path:
    return home / "trusted" / hashlib.sha256(os.fsencode(folder)).hexdigest()


def is_trusted(home: Path, folder: Path) -> bool:
    """Exactly this folder: what is later cloned into a trusted one is not trusted."""
    return os.path.exists(_marker(home, folder))


def set_trust(home: Path, folder: Path, trusted: bool) -> None:
    marker = _marker(home, folder)
    try:
        if trusted:
            home.mkdir(0o700, parents=True, exist_ok=True)
            marker.parent.mkdir(exist_ok=True)
            marker.write_bytes(os.fsencode(folder))
        else:
            marker.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot write {marker}: {error.strerror}.") from None
