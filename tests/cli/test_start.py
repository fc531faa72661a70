"""A short command is quick because of what it does not import."""

import pytest

from tests.support import cli


@pytest.mark.parametrize(
    ("word", "needed", "spared"),
    [
        ("--help", "typer", {"asyncio", "msgspec", "oarlock.runtime", "pydantic", "rich"}),
        ("pending", "sqlite3", {"aiohttp", "httpx2", "jinja2", "litestar", "mcp", "pydantic", "rich", "yaml"}),
    ],
)
def test_it_imports_no_more_than_it_needs(word, needed, spared):
    done = cli(word, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, needed in imported, spared & imported) == (0, True, set())
