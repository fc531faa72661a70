"""Making and upgrading our schema in the user's database."""

import re

from oarlock.protocol.errors import StoreError
from oarlock.store.migrations import MIGRATIONS, checked_version
from oarlock.store.postgres.connection import Connection

#: Text is ordered by its bytes, as on SQLite, so that pages and prefixes of ids mean the same.
_TYPES = {
    r"\bTEXT\b": 'TEXT COLLATE "C"',
    r"\bBLOB\b": "BYTEA",
    r" WITHOUT ROWID": "",
    r"\bid INTEGER PRIMARY KEY": "id BIGINT PRIMARY KEY GENERATED ALWAYS AS IDENTITY",
    r"\bINTEGER PRIMARY KEY": "BIGINT PRIMARY KEY",
}
_TABLES = "SELECT relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = ?::text"


def _version(db: Connection, schema: str, name: str) -> int:
    tables = {table for (table,) in db.execute(_TABLES, (schema,))}
    if tables and "oarlock_format" not in tables:
        raise StoreError(f"{name} has another program's tables in the schema {schema}. Name another with ?schema=NAME.")
    return checked_version(db.execute("SELECT version FROM oarlock_format").fetchone()[0], name) if tables else 0


def migrate(db: Connection, schema: str, name: str) -> None:
    if (encoding := db.raw.info.parameter_status("server_encoding")) != "UTF8":
        raise StoreError(f"{name} has the encoding {encoding}. Give Oarlock a database in UTF8.")
    if _version(db, schema, name) == len(MIGRATIONS):
        return
    from oarlock.store.postgres import jobs

    with db.raw.transaction():
        db.lock("schema")
        if (version := _version(db, schema, name)) == 0:
            # Asked first, as even IF NOT EXISTS needs the right to create one.
            if not db.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?::text", (schema,)).fetchone():
                db.execute(f'CREATE SCHEMA "{schema}"')
            db.execute("CREATE TABLE oarlock_format AS SELECT 0 AS version")
            db.raw.execute(jobs.schema().encode())
        for migration in MIGRATIONS[version:]:
            script = migration.shared
            for pattern, ours in _TYPES.items():
                script = re.sub(pattern, ours, script)
            db.raw.execute(f"{script}; {migration.postgres}".encode())
        db.execute("UPDATE oarlock_format SET version = ?", (len(MIGRATIONS),))
