"""The built-in tools."""

from oarlock.tools.builtin.bash import Bash
from oarlock.tools.builtin.edit import Edit, Write
from oarlock.tools.builtin.read import Read
from oarlock.tools.builtin.search import Glob, Grep
from oarlock.tools.contract import Tool


def base_tools() -> list[Tool]:
    """Read, Write, Edit, Glob, Grep and Bash."""
    return [Read(), Write(), Edit(), Glob(), Grep(), Bash()]
