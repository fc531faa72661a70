"""Finding a project, and reading its permission lists and MCP servers."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from oarlock.project.documents import json_object, read_text
from oarlock.protocol.errors import ConfigError
from oarlock.protocol.spec import Permissions, Subagent

SETTINGS_FILES = (".claude/settings.json", ".claude/settings.local.json")
_OTHER_PERMISSION_KEYS = {"additionalDirectories", "defaultMode", "disableBypassPermissionsMode", "disableAutoMode"}


class SkillFile(NamedTuple):
    description: str
    body: str
    folder: str


@dataclass
class Project:
    """`permissions` and `mcp_servers` are by the file that holds them, and each agent comes with its file."""

    root: Path
    instructions: dict[Path, str] = field(default_factory=dict)
    agents: dict[str, tuple[Subagent, Path]] = field(default_factory=dict)
    skills: dict[str, SkillFile] = field(default_factory=dict)
    permissions: dict[Path, Permissions] = field(default_factory=dict)
    mcp_servers: dict[Path, dict[str, Any]] = field(default_factory=dict)
    #: Of the allow lists and servers that were taken.
    digests: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def project_root(cwd: Path) -> Path:
    """The repository that holds `cwd`, or else `cwd`."""
    return next((folder for folder in (cwd, *cwd.parents) if os.path.lexists(folder / ".git")), cwd)


def folders_of(root: Path, cwd: Path) -> list[Path]:
    return [folder for folder in (*reversed(cwd.parents), cwd) if folder.is_relative_to(root)]


@contextmanager
def _required(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ConfigError(f"Cannot use {path}: {error}.") from None


@contextmanager
def optional(project: Project, path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        project.notices.append(f"{path} is left out: {error}.")


def load_settings(cwd: Path, trusted: Collection[str] | None) -> Project:
    """The permission lists and MCP servers. A broken list is an error, as it may have held a guard.

    What widens is taken only if its digest is `trusted`, so a file that has changed is not. None trusts all.
    """
    project, withheld = Project(project_root(cwd)), []

    def is_trusted(path: Path, content: Any) -> bool:
        digest = hashlib.sha256(os.fsencode(path) + json.dumps(content, sort_keys=True).encode()).hexdigest()
        if taken := path.is_relative_to(project.root) and (trusted is None or digest in trusted):
            project.digests.append(digest)
        return taken

    # From the outermost repository, or a `git init` would shed the rules of the one around it.
    top = next((folder for folder in reversed(cwd.parents) if os.path.lexists(folder / ".git")), project.root)
    for folder in folders_of(top, cwd):
        own = folder.is_relative_to(project.root)
        for path in filter(os.path.lexists, (folder / name for name in SETTINGS_FILES)):
            with _required(path):
                lists = project.permissions[path] = _permissions(project, path, json_object(read_text(path)))
            if lists.allow and not is_trusted(path, lists.allow):
                project.permissions[path] = Permissions((), lists.ask, lists.deny)
                withheld += [f"the allow rules in {path}"] * own
        if own and os.path.lexists(path := folder / ".mcp.json"):
            try:
                servers = read_mcp_file(path)
            except ConfigError as error:
                if trusted is None:
                    raise
                project.notices.append(str(error))
                continue
            if is_trusted(path, servers):
                project.mcp_servers[path] = servers
            elif servers:
                withheld.append(f"the MCP servers in {path}")
    if withheld:
        project.notices.append(
            f"Ignored, as they are new or changed and not trusted: {' and '.join(withheld)}. If you trust them, run "
            "`oarlock trust` in this folder."
        )
    return project


def read_mcp_file(path: Path) -> dict[str, Any]:
    with _required(path):
        content = json_object(read_text(path))
        if not isinstance(servers := content.get("mcpServers", None if content else {}), dict):
            raise ValueError('it must have the form {"mcpServers": {"name": {...}}}')
        return servers


def _permissions(project: Project, path: Path, settings: dict[str, Any]) -> Permissions:
    from difflib import get_close_matches

    for key in settings.keys() - {"permissions"}:
        if key in Permissions.__struct_fields__ or get_close_matches(key.lower(), ["permissions"], cutoff=0.85):
            raise ValueError(f'it has the key {key!r}; rules go in {{"permissions": {{"deny": [...]}}}}')
    if not isinstance(lists := settings.get("permissions") or {}, dict):
        raise ValueError("`permissions` must be an object with allow, ask and deny lists")
    if unused := sorted((settings.keys() & {"hooks", "sandbox", "env"}) | (lists.keys() & _OTHER_PERMISSION_KEYS)):
        project.notices.append(f"Only the permission lists in {path} are used, not its {', '.join(unused)}.")
    given = {key: value for key, value in lists.items() if key not in _OTHER_PERMISSION_KEYS and value is not None}
    return msgspec.convert(given, Permissions)
