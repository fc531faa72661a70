"""A short command is quick because of what it does not import."""

import pytest

from tests.support import cli

HEAVY = {"aiohttp", "httpx2", "jinja2", "litestar", "mcp", "pydantic", "rich", "yaml"}


def imports_of(*words):
    done = cli(*words, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr
    return {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("words", "needed", "spared"),
    [
        ("--help", "typer", {"asyncio", "msgspec", "oarlock.runtime", "pydantic", "rich"}),
        ("pending", "sqlite3", HEAVY),
        ("pending --limit 50 --store memory", "sqlite3", HEAVY),
    ],
)
def test_it_imports_no_more_than_it_needs(words, needed, spared):
    imported = imports_of(*words.split())
    assert (needed in imported, spared & imported) == (True, set())


def test_nor_does_a_run_with_a_prompt_and_flags(serve):
    serve(["Hello."])
    assert imports_of("run", "Hi", "--max-turns", "3", "--deny", "Bash") & {"aiohttp", "pydantic"} == {"aiohttp"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("pending --limit many", "'--limit'"),
        ("serve --port 65536", "65535"),
        ("answer", "Missing argument 'id'"),
        ("answer req_1", "Missing argument 'response'"),
    ],
)
def test_what_needs_a_check_still_gets_it(words, cause):
    done = cli(*words.split())
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
