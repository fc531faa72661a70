import os
import sqlite3
import subprocess
import sys

import jsonschema
import pytest

from oarlock.protocol.errors import ToolError

CALLS = {
    "Read": lambda path: {"file_path": path},
    "Write": lambda path: {"file_path": path, "content": "x"},
    "Edit": lambda path: {"file_path": path, "old_string": "a", "new_string": "b"},
    "Glob": lambda path: {"pattern": "*", "path": path},
    "Grep": lambda path: {"pattern": "a", "path": path},
}


def test_the_tools_have_valid_schemas(agent):
    changing = [name for name, tool in agent.tools.items() if not tool.read_only]
    assert changing == ["Write", "Edit", "Bash", "KillShell", "NotebookEdit"]
    for item in agent.tools.values():
        jsonschema.Draft202012Validator.check_schema(item.spec.input_schema)
    for name, call in CALLS.items():
        jsonschema.validate(call("a"), agent.tools[name].spec.input_schema)


@pytest.mark.parametrize("name", CALLS)
def test_rules_judge_the_real_path(agent, work, name):
    (work / "link").symlink_to(work.parent / "outside")
    kind, read_only = ("edit", False) if name in ("Write", "Edit") else ("read", True)
    for given, real in [("a", "work/a"), ("~/a", "home/a"), ("link/a", "outside/a"), ("link/../a", "a")]:
        access = agent.access(name, **CALLS[name](given))
        assert (access.kind, access.target, access.read_only) == (kind, str(work.parent / real), read_only)


@pytest.mark.parametrize("name", CALLS)
async def test_a_loop_of_links_does_not_disguise_the_target(agent, work, name):
    (work / "loop").symlink_to("loop")
    (work / "link").symlink_to(work.parent)
    try:
        target = agent.access(name, **CALLS[name]("loop/../link/a")).target
    except ToolError as error:
        assert "loop" in str(error)
    else:
        assert target == str(work.parent / "a")


@pytest.mark.parametrize("name", CALLS)
async def test_malformed_calls(agent, name):
    assert "NUL" in await agent.error(name, **CALLS[name]("a\0"))
    assert "surrogate" in await agent.error(name, **CALLS[name]("a\ud800"))
    assert "unknown argument `extra`" in await agent.error(name, **CALLS[name]("a"), extra=1)
    assert "missing required field" in await agent.error(name)


@pytest.mark.parametrize("path", ["", os.environ["PATH"]], ids=["no ripgrep", "as installed"])
async def test_a_hidden_database_is_never_opened_so_it_keeps_its_locks(agent, work, path):
    agent.env["PATH"] = path
    (work / "link").symlink_to("log.db")
    (work / ".gitignore").symlink_to("log.db")
    (work / "token").write_text("secret")
    agent.hidden = {work / "log.db", work / "log.db-journal", work / "token"}
    database = sqlite3.connect("log.db", isolation_level=None)
    try:
        database.executescript("create table secret (a); begin exclusive")
        for name, call in CALLS.items():
            for method in (agent.tools[name].run, agent.tools[name].preview)[: 1 + (name in ("Write", "Edit"))]:
                with pytest.raises(ToolError, match="off limits"):
                    await method(call("link"), agent.ctx)
        assert await agent.text("Glob", pattern="**") == "No files found."
        assert await agent.text("Grep", pattern="secret", output_mode="count") == "No matches found."
        script = "import sqlite3; sqlite3.connect('log.db', timeout=0).execute('begin exclusive')"
        assert b"locked" in subprocess.run([sys.executable, "-c", script], capture_output=True).stderr
    finally:
        database.close()
