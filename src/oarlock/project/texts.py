"""Reading a project's instructions, subagents and skills."""

import os
import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from oarlock.project.documents import front_matter, read_text
from oarlock.project.files import Project, SkillFile, folders_of, optional
from oarlock.protocol.spec import Subagent

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
SKILL_FOLDERS = (".agents/skills", ".claude/skills")
MAX_INSTRUCTION_CHARS = 200_000
MAX_IMPORT_DEPTH = 5
MAX_ENTRIES = 500

_CODE = re.compile(r"^(```|~~~).*?(^\1|\Z)|`[^`\n]*`", re.S | re.M)
_AGENT_FIELDS = {"disallowedTools": "disallowed_tools", "maxTurns": "max_turns"}
_HARMLESS_AGENT_FIELDS = {"name", "color"}


def load_texts(project: Project, cwd: Path, hidden: Callable[[str], bool]) -> None:
    """Add what the model gets to read. A nearer file wins, and a broken one is left out with a notice."""
    texts = _Texts(project, hidden)
    for folder in folders_of(project.root, cwd):
        for path in filter(os.path.lexists, (folder / name for name in INSTRUCTION_FILES)):
            texts.instructions(path, 0)
        for path in texts.listed(folder / ".claude/agents", "**/*.md"):
            with optional(project, path):
                texts.agent(path)
        for path in (path for name in SKILL_FOLDERS for path in texts.listed(folder / name, "*/SKILL.md")):
            with optional(project, path):
                texts.skill(path)


class _Texts:
    def __init__(self, project: Project, hidden: Callable[[str], bool]) -> None:
        self.project, self.hidden = project, hidden

    def listed(self, folder: Path, pattern: str) -> list[Path]:
        paths = sorted(folder.glob(pattern)) if os.path.isdir(folder) else []
        if len(paths) > MAX_ENTRIES:
            self.project.notices.append(f"Only the first {MAX_ENTRIES} of the {len(paths)} files in {folder} are used.")
        return paths[:MAX_ENTRIES]

    def read(self, path: Path) -> str:
        # Otherwise a cloned repository could have any of the user's files sent to the model.
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.project.root):
            raise ValueError("it is, or leads to, a file outside the project")
        if self.hidden(str(real)):
            raise ValueError("it may not be read")
        return read_text(real)

    def instructions(self, path: Path, depth: int) -> None:
        known, real = self.project.instructions, Path(os.path.realpath(path))
        if real in known:
            return
        with optional(self.project, path):
            text = self.read(path).strip()
            if len(text) + sum(map(len, known.values())) > MAX_INSTRUCTION_CHARS:
                raise ValueError(f"with it the instructions pass the limit of {MAX_INSTRUCTION_CHARS:,} characters")
            known[real] = "" if text in known.values() else text
            for name in (
                re.findall(r"(?<!\S)@([^\s\0]{1,500})", _CODE.sub("", text)) if depth < MAX_IMPORT_DEPTH else ()
            ):
                if os.path.isfile(imported := path.parent / os.path.expanduser(name.rstrip(".,;:)"))):
                    self.instructions(imported, depth + 1)

    def agent(self, path: Path) -> None:
        fields, body = front_matter(self.read(path))
        name = str(fields.get("name", path.stem))
        fields = {_AGENT_FIELDS.get(key, key): value for key, value in fields.items()}
        for key in ("tools", "disallowed_tools"):
            if isinstance(fields.get(key), str):
                fields[key] = re.findall(r"[^\s,(]+(?:\([^)]*\))?", fields[key])
        unknown = sorted(fields.keys() - {*Subagent.__struct_fields__, *_HARMLESS_AGENT_FIELDS})
        if guards := [key for key in unknown if re.search(r"(?i)tool|hooks|permission|isolation", key)]:
            raise ValueError(f"`{guards[0]}` is not understood, and it may be meant to restrict the agent")
        if unknown:
            self.project.notices.append(f"In {path}, {', '.join(unknown)} has no effect.")
        given = {key: value for key, value in fields.items() if key in Subagent.__struct_fields__}
        agent = msgspec.convert({"prompt": body or None} | given, Subagent, strict=False)
        self.project.agents[name] = agent, path

    def skill(self, path: Path) -> None:
        fields, body = front_matter(self.read(path))
        description = fields.get("description") or body.partition("\n\n")[0]
        if not body or not isinstance(description, str):
            raise ValueError("it needs a `description` that is text, and instructions after its front matter")
        if str(fields.get("disable-model-invocation")).lower() != "true":
            self.project.skills[str(fields.get("name", path.parent.name))] = SkillFile(
                description, body, str(path.parent)
            )
