"""A store on PostgreSQL, and workers on it in processes of their own."""

import signal

import pytest

from tests.server.conftest import model, start  # noqa: F401
from tests.support import OARLOCK, started


@pytest.fixture(autouse=True)
def store(postgres, work, monkeypatch):
    monkeypatch.setenv("OARLOCK_STORE", url := postgres.new_store())
    return url


@pytest.fixture
def worker(work):
    """Starts `oarlock worker` as a host. What it logs goes to HOST.log."""
    processes = []

    def begin(host, *flags, env=None):
        command = ["sh", "-c", f'exec "$@" 2>> {host}.log', "sh", OARLOCK, "worker", "--host-id", host, *flags]
        processes.append(started(command, env))
        return processes[-1]

    yield begin
    for process in processes:
        process.send_signal(signal.SIGKILL)
        process.communicate()
    for log in work.glob("*.log"):
        _, traceback, rest = log.read_text().partition("Traceback")
        assert not traceback, rest[:3000]
