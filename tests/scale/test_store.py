"""What only the PostgreSQL store has to get right: its URL, its schema, and moving to it."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from oarlock import ConfigError, Runtime, StoreError
from oarlock.testing import ScriptedModel
from tests.postgres import sql
from tests.store.formats.make import KEY
from tests.support import cli, free_port, results_sent

pytestmark = pytest.mark.slow

FORMAT = Path(__file__).parents[1] / "store" / "formats" / "1.sql"


def test_what_is_wrong_at_the_start_is_one_line_with_no_password(postgres):
    place = f"127.0.0.1:{postgres.port}"
    for command, url, says in (
        ("worker", f"postgresql://app:hunter2@127.0.0.1:{free_port()}/db", "refused"),
        ("serve", f"postgresql://app:hunter2@{place}/postgres", "password authentication failed"),
        ("runs", f"postgres://{place}/postgres?user=app&password=hunter2", "password authentication failed"),
        ("runs", postgres.url.replace("/postgres", "/absent").replace("/absentql", "/postgresql"), "does not exist"),
        ("runs", f"postgresql://app:x@hunter2@{place}/db", "percent-encoded"),
        ("runs", f"postgresql://app:hunter2/x@{place}/db", "percent-encoded"),
        ("runs", f"postgresql://app:hunter2%zz@{place}/db", "percent-encoded"),
        ("runs", f"postgresql+psycopg://app:hunter2@{place}/db", "Unknown store"),
        ("runs", "password=hunter2 host=127.0.0.1", "Unknown store"),
        ("runs", f"{postgres.url}?schema=a;b", "not a schema's name"),
    ):
        done = cli(command, "--store", url, *["--port", "0"] * (command == "serve"))
        assert done.returncode and done.stderr.count("\n") == 1 and says in done.stderr, done.stderr
        assert "hunter2" not in done.stderr and "signs" not in done.stderr


async def test_it_keeps_to_its_own_schema_and_refuses_anothers_or_a_newer_one(postgres, store, rt):
    sql(f"{postgres.url}?schema=public", "CREATE TABLE IF NOT EXISTS sessions (mine TEXT)")
    await rt.run({}, "Go\0", model=ScriptedModel(["Fine\0."]))
    assert sql(store, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("sessions",)]
    sql(store, "UPDATE oarlock_format SET version = 99")
    for url, says in ((f"{postgres.url}?schema=public", "another program's tables"), (store, "format 99")):
        with pytest.raises(StoreError, match=says):
            async with Runtime(url) as other:
                await other.info()


def test_without_the_extra_it_says_how_to_add_it(store, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("oarlock.store.postgres")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ConfigError, match=r"pip install .*'procrastinate.*' 'psycopg\[binary,pool\]"):
        Runtime(store)


async def everything(store):
    async with Runtime(store) as rt:
        sessions = await rt.sessions.list()
        lists = (rt.runs, rt.agents, rt.schedules, rt.secrets, rt.files)
        return (
            *(
                sessions,
                [await rt.sessions.export(info.id) for info in sessions],
                [await kind.list() for kind in lists],
            ),
            *(await rt.pending(), await rt.cost(by=["day", "agent", "model"]), await rt.memory.search("petrel")),
        )


async def test_an_install_is_copied_whole_there_and_back_and_its_parked_run_goes_on(store, serve, monkeypatch):
    monkeypatch.setenv("OARLOCK_SECRET_KEY", KEY)
    with closing(sqlite3.connect("old.db")) as db:
        db.executescript(FORMAT.read_text())
    done = cli("store", "copy", "sqlite:///old.db", store)
    assert done.returncode == 0 and "events: " in done.stderr and "Copied and checked" in done.stderr, done.stderr
    assert cli("store", "copy", store, "sqlite:///back.db").returncode == 0
    original = await everything("sqlite:///old.db")
    assert all(original) and await everything(store) == original == await everything("sqlite:///back.db")
    assert "is not empty" in cli("store", "copy", "sqlite:///old.db", store).stderr
    assert "There is no store" in cli("store", "copy", "sqlite:///typo.db", store).stderr
    assert "is empty" in cli("store", "copy", f"{store}_typo", "sqlite:///new.db").stderr
    async with Runtime(worker=True):
        assert "is in use" in cli("store", "copy", store, "sqlite:///new.db").stderr
    server = serve(["Asked.", "Done."])
    async with Runtime() as rt:
        (request,) = await rt.pending()
        assert (await (await rt.answer(request.id, "there", cwd=".")).result()).text == "Done."
        assert results_sent(server.requests[0])[0].text.endswith("there")
        await rt.memory.set("new", "key", "The ids go on from those that were copied.")


async def test_a_source_that_changes_meanwhile_leaves_the_target_empty(store):
    def change(table, done, total):
        if table == "events":
            with closing(sqlite3.connect("a.db")) as db, db:
                db.execute("UPDATE sessions SET title = 'Changed'")

    async with Runtime("sqlite:///a.db") as rt, Runtime(store) as target:
        await rt.run({}, "Go", model=ScriptedModel(["Fine."]))
        with pytest.raises(StoreError, match="sessions differs"):
            await rt.copy_to(store, progress=change)
        assert await target.sessions.list() == []
        assert (await rt.copy_to(store))["runs"] == len(await target.runs.list()) == 1
