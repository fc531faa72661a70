"""Where Oarlock's data is."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from oarlock.protocol.errors import ConfigError

#: An SQLite file, a PostgreSQL URL, or None for `memory`.
Place = Path | str | None


def home() -> Path:
    if given := os.environ.get("OARLOCK_HOME"):
        return Path(given).expanduser().resolve()
    from platformdirs import user_data_path

    return user_data_path("oarlock").resolve()


def host_id() -> str:
    return os.environ.get("OARLOCK_HOST") or os.uname().nodename


def is_postgres(store: str | None) -> bool:
    return isinstance(store, str) and store.startswith(("postgresql://", "postgres://"))


def place_of(store: str | None) -> Place:
    """What a `store` option names."""
    store = store or os.environ.get("OARLOCK_STORE")
    if not store:
        return home() / "oarlock.db"
    if store in ("memory", "sqlite:///:memory:"):
        return None
    if is_postgres(store):
        return store
    if isinstance(store, str) and store.startswith("sqlite:///") and (path := store.removeprefix("sqlite:///")):
        return Path(path).expanduser().resolve()
    # The rest of a URL may hold a password, and so may all of libpq's other form.
    start = re.match(r"[\w+]+://|[\w./~-]*", str(store))
    raise ConfigError(
        f"Unknown store {start and start[0]!r}. Use sqlite:///relative.db, sqlite:////absolute/path.db, "
        "postgresql://user@host/database or memory."
    )


def credentials(place: Place) -> list[str]:
    """Its password alone, and with what stands before it in the URL, which cannot be mistaken however short it is."""
    urls = " ".join(url for url in (place, os.environ.get("OARLOCK_STORE")) if isinstance(url, str))
    if not urls:
        return []
    found = [*re.finditer(r"\w+://[^:@/ ]*:([^@ ]+)@", urls), *re.finditer(r"\S+[?&]password=([^& ]+)", urls)]
    return [text for match in found for text in (match[0], match[1], unquote(match[1]))]


def write_private(path: Path, data: bytes) -> None:
    """Whole, for its user alone, and only if there is no such file: of two processes, the first wins."""
    import tempfile

    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file, suppress(FileExistsError):
        file.write(data)
        os.fsync(file.fileno())
        os.link(file.name, path)
