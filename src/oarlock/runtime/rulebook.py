"""A session's rules, gathered from its options and its project; and the check that what they name exists."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, get_args

from oarlock.permissions.rules import Effect, Rule
from oarlock.protocol.errors import ConfigError
from oarlock.protocol.names import suggestion
from oarlock.protocol.spec import Permissions, Setup
from oarlock.runners.hooks import AgentHookEvent, Hooks, ToolHookEvent
from oarlock.tools.contract import Tool

if TYPE_CHECKING:
    from oarlock.project.files import Project

#: What Claude Code's files may call our tools.
_OLD_NAMES = {"Task": "Agent", "MultiEdit": "Edit", "LS": "Glob", "KillBash": "KillShell"}
#: An agent that lacks the first does its work under the second's name, so a restriction must pass to that one.
_KIN = {"Write": "Edit", "NotebookEdit": "Edit", "Glob": "Grep"}
_TRIGGERS = {
    "PreCompact": ("auto", "manual", "refused"),
    "SessionStart": ("new", "resume"),
    "SessionEnd": ("close", "clear"),
}


def renamed(text: str) -> str:
    name, bracket, rest = text.strip().partition("(")
    return _OLD_NAMES.get(name, name) + bracket + rest


class Inherited(NamedTuple):
    """What binds a child run, whatever its own options say."""

    rules: Sequence[Rule] = ()
    never: Sequence[Rule] = ()
    offers: Callable[[str], bool] = lambda name: True
    #: Whether the ask rules are in force above.
    asks: bool = True


class Rulebook:
    """A mistake in the caller's own options is an error. One in a project's file that only loses leave is a notice."""

    def __init__(self, setup: Setup, own_tools: Collection[str] = (), above: Inherited | None = None) -> None:
        """`own_tools` are those of a runner that brings its own."""
        self._stand_ins = {name: kin for name, kin in _KIN.items() if kin in own_tools and name not in own_tools}
        spec, self._folders = setup.spec, (setup.cwd, *setup.add_dirs)
        self.notices: list[str] = []
        self._named: list[tuple[Rule, bool]] = []
        self._only = None if spec.allowed_tools is None else self.read(spec.allowed_tools, "allow", "allowed_tools")
        self.never = self.read(spec.disallowed_tools, "deny", "disallowed_tools")
        self.rules = [*(self._only or ()), *(rule for rule in self.never if rule.specifier)]
        self._add(spec.permissions, "permissions", own=True)
        self._above = above = above or Inherited()
        self.never += self._copied(above.never)
        for rule in self._copied(above.rules):
            if rule.effect == "ask" and spec.permission_mode == "bypassPermissions" and above.asks:
                rule.effect = "deny"  # This agent asks nobody.
            self.rules.append(rule)

    def _copied(self, rules: Sequence[Rule]) -> list[Rule]:
        copies = [copy for rule in rules for copy in rule.copies_for(self._folders)]
        return self._standing_in(list({(r.text, r.effect, r.folders): r for r in copies}.values()))

    def _standing_in(self, rules: list[Rule]) -> list[Rule]:
        for rule in rules:
            if rule.effect != "allow":
                rule.tool = self._stand_ins.get(rule.tool, rule.tool)
        return rules

    def read(self, texts: Collection[str], effect: Effect, source: str, *, own: bool = True) -> list[Rule]:
        rules = []
        for text in texts:
            try:
                rules.append(Rule(text if own else renamed(text), effect, source, self._folders))
            except ConfigError as error:
                if own or effect != "allow":
                    raise
                self.notices.append(f"{error} It is left out.")
        self._named += [(rule, own) for rule in self._standing_in(rules)]
        return rules

    def _add(self, lists: Permissions, source: str, *, own: bool) -> None:
        for effect in get_args(Effect):
            self.rules += self.read(getattr(lists, effect), effect, source, own=own)

    def add_project(self, project: "Project") -> None:
        folders = self._folders
        for path, lists in project.permissions.items():
            # Its paths start from the folder that holds `.claude`.
            self._folders = (str(path.parent.parent), *folders)
            self._add(lists, str(path), own=False)
        self._folders = folders

    def disallows(self, name: str) -> bool:
        return any(rule.names(name) and not rule.specifier for rule in self.never)

    def offers(self, name: str) -> bool:
        listed = self._only is None or any(rule.names(name) for rule in self._only)
        return listed and not self.disallows(name) and self._above.offers(name)

    def may_offer_from(self, server: str) -> bool:
        prefix = f"mcp__{server}__"
        wanted = self._only is None or any(could_name(rule, prefix) for rule in self._only)
        return wanted and not self.disallows(prefix + "\0")

    def check(self, tools: Mapping[str, Tool | None], others: Collection[str], unlisted: Collection[str]) -> list[str]:
        """`others` exist, but not in this session. The tools of the servers in `unlisted` are not known."""
        notices = []
        for rule, own in self._named:
            known = [*tools, *(() if rule.source == "allowed_tools" else others)]
            problem = None
            if not any(map(rule.names, known)) and not any(could_name(rule, f"mcp__{s}__") for s in unlisted):
                problem = (
                    f"there is no such tool here. {suggestion(rule.tool, [*known, *(f'mcp__{s}' for s in unlisted)])}"
                )
            elif rule.parameter and (named := tools.get(rule.tool)):
                parameters = named.spec.input_schema.get("properties", {})
                if rule.parameter not in parameters:
                    problem = f"{rule.tool} has no such parameter. {suggestion(rule.parameter, parameters)}"
            if problem and own:
                raise rule.error(problem)
            notices += [str(rule.error(problem))] if problem else []
        return notices

    def check_choices(self, tool: str, choices: Collection[str]) -> None:
        for rule, own in self._named:
            if own and rule.tool == tool and rule.specifier and not any(rule.matches_value(c, {}) for c in choices):
                raise rule.error(f"there is none of that name. {suggestion(rule.specifier, choices)}")


def could_name(rule: Rule, prefix: str) -> bool:
    start = rule.tool.partition("*")[0]
    return rule.names(prefix) or start.startswith(prefix) or ("*" in rule.tool and prefix.startswith(start))


def check_matchers(hooks: Hooks, tools: Collection[str], agents: Collection[str], unlisted: Collection[str]) -> None:
    for event, matcher, part in _alternatives(hooks):
        known = agents if event in get_args(AgentHookEvent) else _TRIGGERS.get(event, ())
        if event in get_args(ToolHookEvent):
            known = tools
            if unlisted and ("mcp" in part or not re.fullmatch(r"\w+", part)):
                continue
        if not any(re.fullmatch(part, name) for name in known):
            advice = suggestion(part, known) if known else "That hook takes no matcher."
            raise ConfigError(f"In the {event} matcher {matcher!r}, {part!r} matches nothing. {advice}")


def check_reachable(hooks: Hooks, tools: Collection[str], *, inherited: bool) -> None:
    """For a runner with tools of its own: a matcher that names only ours would never be called.

    An inherited one may be meant for another agent, unless this one does the same work under another name.
    """
    for hook in hooks.get("PreToolUse", ()):
        if inherited and not any(re.fullmatch(hook.matcher or "", name) for name in _KIN):
            continue
        if hook.matcher and "mcp" not in hook.matcher and not any(re.fullmatch(hook.matcher, name) for name in tools):
            raise ConfigError(f"The matcher {hook.matcher!r} fits none of this runner's tools: {', '.join(tools)}.")


def _alternatives(hooks: Hooks) -> Iterator[tuple[str, str, str]]:
    for event, listed in hooks.items():
        for matcher in filter(None, (hook.matcher for hook in listed)):
            yield from (
                (event, matcher, part) for part in ([matcher] if set("([\\") & set(matcher) else matcher.split("|"))
            )
