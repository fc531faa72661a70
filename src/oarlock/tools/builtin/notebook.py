"""NotebookEdit: one cell of a Jupyter notebook."""

import json
import os
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from oarlock.protocol.errors import ToolError
from oarlock.tools.builtin.base import FileArguments
from oarlock.tools.builtin.edit import Changer


class NotebookArguments(FileArguments):
    file_path: Annotated[str, Meta(min_length=1, description="The .ipynb file.")] = field(name="notebook_path")
    cell_id: Annotated[str, Meta(description='A cell\'s id, or "cell-N" counted from 0.')] = ""
    new_source: Annotated[str, Meta(description="The cell's whole text.")] | None = None
    cell_type: Literal["code", "markdown", "raw"] | None = None
    edit_mode: Literal["replace", "insert", "delete"] = "replace"


class NotebookEdit(Changer[NotebookArguments]):
    description = (
        "Replace or delete one cell of a Jupyter notebook, or insert one after cell_id (at the top without it). "
        "A replaced code cell loses its outputs."
    )
    arguments = NotebookArguments

    def change(self, args: NotebookArguments, old: bytes | None, name: str, *, unseen: bool) -> tuple[bytes, str]:
        from oarlock.tools.builtin.rewrite import overwritten

        if old is None:
            raise ToolError(f"Cannot edit {name}: there is no such file. Create it with Write.")
        if args.new_source is None and args.edit_mode != "delete":
            raise ToolError(f"To {args.edit_mode} a cell, give `new_source`.")
        notebook = _loaded(old, name)
        cells = notebook["cells"]
        index = -1 if args.edit_mode == "insert" and not args.cell_id else _index(cells, args.cell_id)
        if args.edit_mode == "insert":
            index += 1
            cells.insert(index, {"cell_type": "code", "metadata": {}})
            if notebook.get("nbformat_minor") not in (None, 0, 1, 2, 3, 4):
                cells[index]["id"] = os.urandom(4).hex()
        if args.edit_mode == "delete":
            del cells[index]
        else:
            cells[index] = _filled(cells[index], args)
        indent = re.match(rb"[^\n]*\n([ \t]*)", old)
        text = json.dumps(notebook, ensure_ascii=False, indent=indent[1].decode() or 1 if indent else 1) + "\n"
        done = {"replace": "Replaced", "insert": "Inserted", "delete": "Deleted"}[args.edit_mode]
        return overwritten(old, text), f"{done} cell-{index} of {name}."


def _loaded(data: bytes, name: str) -> dict[str, Any]:
    try:
        notebook = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"Cannot edit {name}: it is not valid JSON ({error}).") from None
    cells = notebook.get("cells") if isinstance(notebook, dict) else None
    if not isinstance(cells, list) or not all(isinstance(cell, dict) for cell in cells):
        raise ToolError(f"Cannot edit {name}: it is not a notebook of format 4, with a list of cells.")
    return dict(notebook)


def _index(cells: list[dict[str, Any]], id: str) -> int:
    known = {f"cell-{index}": index for index in range(len(cells))}
    known |= {str(cell["id"]): index for index, cell in enumerate(cells) if "id" in cell}
    if id not in known:
        raise ToolError(f"No cell has the `cell_id` {id!r:.50}. Give a cell's id, or cell-0 to cell-{len(cells) - 1}.")
    return known[id]


def _filled(cell: dict[str, Any], args: NotebookArguments) -> dict[str, Any]:
    kind = args.cell_type or cell.get("cell_type", "code")
    unfit = ("attachments",) if kind == "code" else ("outputs", "execution_count")
    cell = {key: value for key, value in cell.items() if key not in unfit}
    cell |= {"cell_type": kind, "source": (args.new_source or "").splitlines(keepends=True)}
    return dict(sorted((cell | {"execution_count": None, "outputs": []} if kind == "code" else cell).items()))
