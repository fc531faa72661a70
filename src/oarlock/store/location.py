"""Where Oarlock's data is."""

import os
from contextlib import suppress
from pathlib import Path

from oarlock.protocol.errors import ConfigError


def home() -> Path:
    if given := os.environ.get("OARLOCK_HOME"):
        return Path(given).expanduser().resolve()
    from platformdirs import user_data_path

    return user_data_path("oarlock").resolve()


def host_id() -> str:
    return os.environ.get("OARLOCK_HOST") or os.uname().nodename


def database_path(store: str | None) -> Path | None:
    """The SQLite file that a `store` option names, or None for `memory`."""
    store = store or os.environ.get("OARLOCK_STORE")
    if not store:
        return home() / "oarlock.db"
    if store in ("memory", "sqlite:///:memory:"):
        return None
    if isinstance(store, str) and store.startswith("sqlite:///") and (path := store.removeprefix("sqlite:///")):
        return Path(path).expanduser().resolve()
    # The rest of a URL may hold a password.
    scheme, slashes, _ = str(store).partition("://")
    raise ConfigError(
        f"Unknown store {scheme + slashes!r}. Use sqlite:///relative.db, sqlite:////absolute/path.db or memory."
    )


def write_private(path: Path, data: bytes) -> None:
    """Whole, for its user alone, and only if there is no such file: of two processes, the first wins."""
    import tempfile

    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file, suppress(FileExistsError):
        file.write(data)
        os.fsync(file.fileno())
        os.link(file.name, path)
