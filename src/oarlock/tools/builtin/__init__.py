"""The built-in tools."""

from oarlock.tools.builtin.bash import Bash
from oarlock.tools.builtin.delegation import Agent, Skill
from oarlock.tools.builtin.edit import Edit, Write
from oarlock.tools.builtin.fetch import WebFetch
from oarlock.tools.builtin.jobs import BashOutput, KillShell
from oarlock.tools.builtin.notebook import NotebookEdit
from oarlock.tools.builtin.output import ReadOutput
from oarlock.tools.builtin.planning import AskUserQuestion, ExitPlanMode, TodoWrite
from oarlock.tools.builtin.read import Read
from oarlock.tools.builtin.search import Glob, Grep
from oarlock.tools.builtin.websearch import WebSearch
from oarlock.tools.contract import Tool

__all__ = ["BUILTINS", "Agent", "AskUserQuestion", "ExitPlanMode", "Skill", "WebFetch", "WebSearch", "base_tools"]

BUILTINS = {
    kind.__name__: kind
    for kind in (
        *(Read, Write, Edit, Glob, Grep, Bash, BashOutput, KillShell, NotebookEdit, ReadOutput),
        *(WebFetch, WebSearch, TodoWrite, AskUserQuestion, ExitPlanMode, Agent, Skill),
    )
}


def base_tools() -> list[Tool]:
    """The built-in tools. A session leaves out those that it has no use for, such as Skill with no skills."""
    return [kind() for kind in BUILTINS.values()]
