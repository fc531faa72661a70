"""NotebookEdit."""

import json

import pytest

from oarlock.testing import Call
from tests.support import fate

CODE = {"cell_type": "code", "execution_count": 3, "id": "a1", "metadata": {"x": 1}, "outputs": [{}], "source": ["1"]}
TEXT = {"cell_type": "markdown", "id": "b2", "metadata": {}, "source": ["é"]}


@pytest.fixture
def notebook(work):
    content = {"cells": [CODE, TEXT], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    (work / "n.ipynb").write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", newline="\r\n")
    return work / "n.ipynb"


async def test_replace_insert_and_delete(agent, notebook):
    async def cells(**input):
        await agent.text("NotebookEdit", notebook_path="n.ipynb", **input)
        return json.loads(notebook.read_bytes())["cells"]

    before, fresh = notebook.read_bytes(), CODE | {"source": ["a\n", "b"], "outputs": [], "execution_count": None}
    first, new, *_ = await cells(cell_id="a1", new_source="# T", cell_type="markdown", edit_mode="insert")
    assert first == CODE and new.keys() == TEXT.keys() and new["source"] == ["# T"]
    await cells(cell_id="cell-1", edit_mode="delete")
    assert notebook.read_bytes() == before
    assert await cells(cell_id="a1", new_source="a\nb") == [fresh, TEXT]
    assert await fate(Call("NotebookEdit", notebook_path="n.ipynb", cell_id="a1", new_source="")) == "asks"


async def test_bad_input_changes_nothing(agent, notebook, work):
    before = notebook.read_bytes()
    (work / "list.ipynb").write_text("[]")
    assert "cell-0 to cell-1" in await agent.error("NotebookEdit", notebook_path="n.ipynb", cell_id="z", new_source="")
    assert "give `new_source`" in await agent.error("NotebookEdit", notebook_path="n.ipynb", cell_id="a1")
    assert "not a notebook" in await agent.error("NotebookEdit", notebook_path="list.ipynb", new_source="")
    assert notebook.read_bytes() == before
