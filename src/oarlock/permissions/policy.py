"""The mode, the rules and the folders, and what they say about a call."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from oarlock.permissions.decisions import Allow, Ask, Decision, Deny
from oarlock.permissions.rules import Effect, Rule, domain_of, within
from oarlock.protocol.access import Access
from oarlock.protocol.spec import PermissionMode

#: Whoever writes these decides what git or an agent runs next.
PROTECTED = (".git", ".gitconfig", ".claude", ".claude.json", ".mcp.json", ".oarlock", ".codex", ".gemini", ".cursor")


class Call(NamedTuple):
    name: str
    input: Mapping[str, Any]
    access: Access


class Ruling(NamedTuple):
    """`grant` is what a person could allow for the rest of the session, in place of this one call."""

    decision: Decision
    grant: str | None = None


@dataclass(frozen=True)
class Policy:
    """Paths are absolute, with links resolved. `private` is Oarlock's own files, case-folded as macOS ignores case."""

    mode: PermissionMode
    folders: tuple[str, ...]
    rules: tuple[Rule, ...]
    home: str
    private: tuple[str, ...]

    def is_private(self, path: str) -> bool:
        path = path.casefold()
        return path.startswith(self.private) and any(within(path, own) for own in self.private)

    def hidden_from(self, call: Call) -> Callable[[str], bool]:
        """What a search must leave out: all that may not be read, or only after a question that was not put."""
        target = call.access.target or ""
        if call.access.kind not in ("read", "edit"):
            return self.is_private
        rules = [r for r in self._about(call, "deny", "ask") if r.effect == "deny" or not r.matches_path(target)]
        if not rules:
            return self.is_private
        return lambda path: self.is_private(path) or any(rule.matches_path(path) for rule in rules)

    def outside(self, access: Access) -> bool:
        is_file = access.kind in ("read", "edit")
        return is_file and not any(within(access.target or "", folder) for folder in self.folders)

    def forbids(self, call: Call) -> Deny | None:
        """What no callback and no person can allow."""
        if self.mode == "plan" and not call.access.read_only:
            return Deny(f"{call.name} is not available in plan mode, where nothing may be changed.")
        for part in self._parts(call):
            if part.access.kind in ("read", "edit") and self.is_private(part.access.target or ""):
                return Deny("That is one of Oarlock's own files, which tools may not open.")
            if rule := self._match(part, "deny"):
                return Deny(f"The rule {rule.text} forbids it.")
        return None

    def judge(self, call: Call, opinion: Decision | None, granted: Collection[str]) -> Ruling:
        """Decide a call that is not forbidden. `opinion` is what the hooks and `can_use_tool` said."""
        if isinstance(opinion, Deny):
            return Ruling(opinion)
        if suspicion := self._suspicion(call, "deny"):
            if self.mode in ("bypassPermissions", "dontAsk"):
                return Ruling(Deny(suspicion + " Write it more plainly." * (call.access.kind == "execute")))
            return Ruling(Ask(suspicion))
        if self.mode == "bypassPermissions":
            # A guard that wants a person must not be overruled for want of one.
            wanted = (
                isinstance(opinion, Ask)
                and f"A guard wants a person asked, and this mode asks nobody. {opinion.reason}"
            )
            return Ruling(Deny(wanted.strip()) if wanted else Allow())
        ruling = Ruling(opinion) if isinstance(opinion, Ask) else self._by_rules(call, opinion, granted)
        if isinstance(ruling.decision, Ask) and self.mode == "dontAsk":
            reason = f"This call needs a person's approval, and there is nobody to ask. {ruling.decision.reason}"
            return Ruling(Deny(reason.strip()))
        return ruling

    def _by_rules(self, call: Call, opinion: Allow | None, granted: Collection[str]) -> Ruling:
        for part in self._parts(call):
            if rule := self._match(part, "ask"):
                return Ruling(Ask(f"The rule {rule.text} asks."))
            if part.access.kind == "edit" and any(map(self._protected, _paths(part.access))):
                return Ruling(Ask("It changes git's, an agent's or Oarlock's own files."))
        if suspicion := self._suspicion(call, "ask"):
            return Ruling(Ask(suspicion))
        for part in () if opinion else _each(call):
            if (objection := self._objection(part, granted)) is not None:
                return Ruling(Ask(objection), self._grant(part))
        return Ruling(Allow())

    def _objection(self, call: Call, granted: Collection[str]) -> str | None:
        """Why a call does not run unasked, which may go without saying."""
        access = call.access
        if access.kind == "custom" or self._grant(call) in granted:
            return None
        if access.kind == "execute":
            from oarlock.permissions.lines import objection

            return objection(call, self._about(call, "allow"), lambda part: self._objection(part, granted) is None)
        if self._match(call, "allow"):
            return None
        if self.outside(access):
            return "It is outside the working folders."
        return None if access.kind == "read" or (access.kind, self.mode) == ("edit", "acceptEdits") else ""

    def _grant(self, call: Call) -> str:
        kind, target = call.access.kind, call.access.target or ""
        if kind in ("read", "edit"):
            return f"{kind.title()}(/{target})" if self.outside(call.access) else kind.title()
        specifier = {"execute": target.strip(), "fetch": f"domain:{domain_of(target) if kind == 'fetch' else ''}"}
        return f"{call.name}({specifier[kind]})" if kind in specifier else call.name

    def _parts(self, call: Call) -> Iterator[Call]:
        """The call, and for a shell line each file that it is known to read or write."""
        yield from _each(call)
        if call.access.kind == "execute":
            from oarlock.permissions.lines import files_of

            yield from filter(None, files_of(call))

    def _about(self, call: Call, *effects: Effect) -> list[Rule]:
        """`Read` rules cover all that reads, and `Edit` rules all that writes. An edit shows the file, too."""
        family = {"read": "Read", "edit": "Edit", "execute": "Bash"}.get(call.access.kind)

        def covers(rule: Rule) -> bool:
            shows = family == "Edit" and rule.tool == "Read" and rule.effect != "allow" and bool(rule.specifier)
            return rule.tool == family or shows or rule.names(call.name)

        return [rule for rule in self.rules if rule.effect in effects and covers(rule)]

    def _match(self, call: Call, effect: Effect) -> Rule | None:
        access = call.access
        for rule in self._about(call, effect):
            if access.kind in ("read", "edit"):
                found = any(map(rule.matches_path, _paths(access)[: 1 if effect == "allow" else 2]))
            elif access.kind == "execute":
                from oarlock.permissions.lines import runs

                found = not rule.specifier or runs(access.target or "", rule)
            else:
                found = rule.matches_value(access.target, call.input)
            if found:
                return rule
        return None

    def _suspicion(self, call: Call, effect: Effect) -> str | None:
        if call.access.kind != "execute":
            blind = (r for r in self._about(call, effect) if r.specifier and not r.parameter and not call.access.target)
            return next((f"The call does not say what it touches, so {r.text} cannot be checked." for r in blind), None)
        from oarlock.permissions.lines import suspicion

        return suspicion(call, [rule for rule in self.rules if rule.effect == effect and rule.specifier])

    def _protected(self, path: str) -> bool:
        folder = max((folder for folder in self.folders if within(path, folder)), key=len, default="")
        if within(path.casefold(), self.home.casefold()) and not folder.startswith(self.home + os.sep):
            return True
        named = not set(PROTECTED).isdisjoint(path[len(folder) :].casefold().split(os.sep))
        return named or any(within(path, target) for target in self._protected_targets)

    @cached_property
    def _protected_targets(self) -> list[str]:
        names = (*PROTECTED, ".claude/settings.json", ".claude/settings.local.json", ".git/hooks")
        return [os.path.realpath(os.path.join(self.folders[0], name)) for name in names]


def _paths(access: Access) -> tuple[str, ...]:
    return tuple(filter(None, (access.target, access.place)))


def _each(call: Call) -> list[Call]:
    return [call, *(call._replace(access=access) for access in call.access.also)]
