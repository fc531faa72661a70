"""Every test gets a scratch HOME and working directory, and none of the machine's keys, endpoints or proxies."""

import os
import signal
from contextlib import ExitStack

import pytest

from oarlock import Runtime
from oarlock.runners.installed.catalog import CATALOG, override_variable
from oarlock.runtime import default
from tests.postgres import postgres_server

# A shell starts background jobs with SIGINT ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

KEPT = ("PATH", "LANG", "TMPDIR", "PYTEST_CURRENT_TEST")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Make the default store a new schema in PostgreSQL.")


def pytest_runtest_setup(item):
    if item.config.getoption("postgres") and item.get_closest_marker("sqlite"):
        pytest.skip("It is about SQLite's files.")


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(autouse=True)
def work(tmp_path, tmp_path_factory, monkeypatch, request):
    """The test's working directory."""
    for name in set(os.environ) - set(KEPT):
        monkeypatch.delenv(name)
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OARLOCK_HOME", str(tmp_path / "data"))
    # Shared, so that the price list is loaded once and not by every test.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    # So that no test can start an agent that this machine happens to have.
    for name in CATALOG:
        monkeypatch.setenv(override_variable(name), str(tmp_path / "absent"))
    if request.config.getoption("postgres"):
        monkeypatch.setenv("OARLOCK_STORE", request.getfixturevalue("postgres").new_store())
    monkeypatch.chdir(tmp_path / "work")
    yield (tmp_path / "work").resolve()
    # On PostgreSQL, the runtime behind `query` keeps its connections until the process ends.
    for key in [key for key in default._defaults if isinstance(key[0], str)]:
        default._defaults.pop(key).store.db.close()


@pytest.fixture
def serve(monkeypatch):
    """Starts a loopback model server for a script, and points the provider variables at it."""
    from oarlock.testing import ModelServer

    with ExitStack() as servers:

        def start(script, **options):
            server = servers.enter_context(ModelServer(script, **options))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield start


@pytest.fixture(params=["anthropic:claude-sonnet-5-5", "openai-chat:gpt-5", "openai:gpt-5"])
def wire_model(request):
    """A priced model on each wire format."""
    return request.param


@pytest.fixture
async def rt():
    async with Runtime() as runtime:
        yield runtime
