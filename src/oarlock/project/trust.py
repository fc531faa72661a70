"""What the user lets a project's files do: for each project, the digests of the files as they were when trusted."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

from oarlock.protocol.errors import ConfigError


def _marker(home: Path, root: Path) -> Path:
    return home / "trusted" / hashlib.sha256(os.fsencode(root)).hexdigest()


def trusted_digests(home: Path, root: Path) -> list[str]:
    try:
        return _marker(home, root).read_text("latin-1").split()
    except OSError:
        return []


def set_trust(home: Path, root: Path, digests: Collection[str] | None) -> None:
    """Adds to what is trusted; None takes all of it back."""
    marker = _marker(home, root)
    try:
        if digests is None:
            marker.unlink(missing_ok=True)
        else:
            home.mkdir(0o700, parents=True, exist_ok=True)
            marker.parent.mkdir(exist_ok=True)
            marker.write_text("\n".join({*trusted_digests(home, root), *digests}), "latin-1")
    except OSError as error:
        raise ConfigError(f"Cannot write {marker}: {error.strerror}.") from None
