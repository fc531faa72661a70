"""A store's URL as libpq's settings, and as a name that can be shown."""

import os
import re
from typing import NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from oarlock.protocol.errors import ConfigError

#: So that a network that has gone silent is noticed. The URL's own come first.
_DEFAULTS: dict[str, str | int | None] = {
    "application_name": "oarlock",
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
#: A process that freezes inside a transaction must not keep its locks.
FROZEN_SECONDS = 5


class Address(NamedTuple):
    conninfo: str
    schema: str
    place: str


def address_of(url: str) -> Address:
    base, _, query = url.partition("?")
    schemas = [part.removeprefix("schema=") for part in query.split("&") if part.startswith("schema=")]
    others = "&".join(part for part in query.split("&") if part and not part.startswith("schema="))
    try:
        # Otherwise libpq takes a part of the password for the host, and names that in its errors.
        if not re.fullmatch(r"\w+://([^@/?]*@)?[^@\0]*", url):
            raise ValueError
        given = conninfo_to_dict(f"{base}?{others}" if others else base)
    except (ValueError, psycopg.Error):
        raise ConfigError(
            "Cannot read the store's URL. Write postgresql://user:password@host:5432/database, with any @ / ? % or "
            "space in the password percent-encoded. Its parameters are libpq's, and `schema`."
        ) from None
    schema = schemas[-1] if schemas else "oarlock"
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
        raise ConfigError(f"{schema!r:.80} is not a schema's name. Use up to 63 of a to z, digits and _.")
    ours = f"-c search_path={schema} -c idle_in_transaction_session_timeout={FROZEN_SECONDS}s"
    # A job sees what was committed before it got its lock.
    ours += r" -c default_transaction_isolation=read\ committed"
    options = f"{given.get('options') or os.environ.get('PGOPTIONS', '')} {ours}"
    conninfo = make_conninfo("", **{**_DEFAULTS, **given, "options": options, "client_encoding": "UTF8"})
    port = f":{given['port']}" if "port" in given else ""
    place = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
    return Address(conninfo, schema, f"{place}?schema={schema}" if schemas else place)
