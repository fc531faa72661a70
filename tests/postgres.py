"""A real PostgreSQL of the tests' own, on loopback, with a password."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import free_port

PASSWORD = "a password/with@signs"
_ENCODED = "a%20password%2Fwith%40signs"


def programs():
    """Debian keeps them off the PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return found[0] and Path(found[0]).resolve().parent


class Postgres:
    def __init__(self, folder, settings):
        self.folder, self.port, self._settings = folder, free_port(), settings
        self.url = f"postgresql://app:{_ENCODED}@127.0.0.1:{self.port}/postgres"

    def run(self, program, *args):
        assert programs(), "PostgreSQL is not installed. `make test-real` installs it."
        # It refuses to run as root.
        user = {"user": "nobody", "group": pwd.getpwnam("nobody").pw_gid} if os.geteuid() == 0 else {}
        command = [programs() / program, "-D", self.folder / "data", *args]
        done = subprocess.run(command, cwd=self.folder, env={}, capture_output=True, text=True, **user)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        settings = f"-p {self.port} -h 127.0.0.1 -k '' -c max_connections=200 {self._settings}"
        self.run("pg_ctl", "-o", settings, "-l", self.folder / "log", "-w", "start")

    def stop(self, mode="fast"):
        self.run("pg_ctl", "-m", mode, "-w", "stop")

    def new_store(self):
        return f"{self.url}?schema=s{os.urandom(8).hex()}"


@contextmanager
def postgres_server(settings="-c fsync=off"):
    """Without fsync it still keeps every commit when it is killed, as long as the machine stays up."""
    with tempfile.TemporaryDirectory() as name:
        server = Postgres(folder := Path(name), settings)
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        access = "-U", "app", "-A", "scram-sha-256", "--pwfile", folder / "password"
        server.run("initdb", *access, "-E", "UTF8", "--locale", "C.UTF-8", "--no-sync")
        server.start()
        try:
            yield server
        finally:
            if (folder / "data" / "postmaster.pid").exists():
                server.stop("immediate")


def sql(store, statement, *values):
    import psycopg

    url, _, schema = store.partition("?schema=")
    with psycopg.connect(url, autocommit=True, options=f"-c search_path={schema or 'oarlock'}") as db:
        cursor = db.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None
