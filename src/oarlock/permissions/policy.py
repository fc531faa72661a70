"""The mode, the rules and the folders, and what they say about a call."""

import os
from dataclasses import dataclass

from oarlock.permissions.decisions import Allow, Ask, Decision, Deny
from oarlock.protocol.access import Access
from oarlock.protocol.spec import PermissionMode


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


@dataclass(frozen=True)
class Policy:
    """Paths are absolute, with links resolved. `private` is Oarlock's own files, case-folded as macOS ignores case."""

    mode: PermissionMode
    folders: tuple[str, ...]
    allowed: frozenset[str]
    private: tuple[str, ...]

    def hidden(self, path: str) -> bool:
        path = path.casefold()
        return path.startswith(self.private) and any(within(path, own) for own in self.private)

    def outside(self, access: Access) -> bool:
        is_file = access.kind in ("read", "edit")
        return is_file and not any(within(access.target or "", folder) for folder in self.folders)

    def forbids(self, name: str, access: Access) -> Deny | None:
        """What no callback and no person can allow."""
        if access.kind in ("read", "edit") and self.hidden(access.target or ""):
            return Deny("That is one of Oarlock's own files, which tools may not open.")
        if self.mode == "plan" and not access.read_only:
            return Deny(f"{name} is not available in plan mode, where nothing may be changed.")
        return None

    def judge(self, name: str, access: Access, opinion: Decision | None) -> Decision:
        """Decide a call that is not forbidden. `opinion` is what `can_use_tool` said."""
        decision = opinion or self._by_rules(name, access)
        if isinstance(decision, Ask) and self.mode == "bypassPermissions":
            return Allow()
        if isinstance(decision, Ask) and self.mode == "dontAsk":
            return Deny(f"This call needs a person's approval, and there is nobody to ask. {decision.reason}".strip())
        return decision

    def _by_rules(self, name: str, access: Access) -> Decision:
        if self.outside(access):
            return Ask("It is outside the working folders.")
        unasked = ("read", "custom", "edit") if self.mode == "acceptEdits" else ("read", "custom")
        return Allow() if name in self.allowed or access.kind in unasked else Ask()
