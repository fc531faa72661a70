"""`Runtime.agents`: saved agents and their versions."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from oarlock.protocol.errors import ConfigError, ConflictError, SpecError
from oarlock.protocol.names import name_problem, split_reference
from oarlock.protocol.records import AgentVersion
from oarlock.protocol.spec import AgentSpec
from oarlock.runtime import references
from oarlock.runtime.options import StrPath
from oarlock.runtime.services import Services
from oarlock.runtime.starters import STARTERS
from oarlock.store import agents, schedules

Spec = AgentSpec | Mapping[str, Any]


async def resolved(services: Services, agent: str | Spec) -> AgentSpec:
    """A saved agent; or a spec that is run as it is, and so has no version."""
    if isinstance(agent, str):
        return await references.required(services, agent)
    from oarlock.project.agent_files import to_spec
    from oarlock.runtime import validation

    spec = to_spec(agent)
    version = agent.version if isinstance(agent, AgentSpec) else agent.get("version")
    if type(version) is int and 0 <= version < 10**9 and not name_problem(spec.name):
        stored = await references.find(services, f"{spec.name}@{version}")
        if stored and replace(stored, version=None) == spec:
            return stored
    if spec.name:
        validation.check_name(services, spec.name)
    await validation.check(services, spec, {})
    return spec


class Agents:
    """A reference is `name` for the latest version, or `name@3`. What cannot be saved raises SpecError."""

    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store

    async def get(self, reference: str) -> AgentSpec:
        return await references.required(self._services, reference)

    async def list(self) -> builtins.list[AgentSpec]:
        """The latest version of each, by name. The starters have version 0."""
        return [*(await references.every(self._services)).values()]

    async def versions(self, name: str) -> builtins.list[AgentVersion]:
        return await agents.versions(self._store, (await self.get(name)).name)

    async def save(self, spec: Spec, *, if_version: int | None = None) -> AgentSpec:
        """As a new version. With `if_version`, only if that is still the latest; otherwise it raises ConflictError."""
        return (await agents.save(self._store, await self._checked([(spec, "")]), if_version))[0]

    async def create(self, spec: Spec) -> AgentSpec:
        """`save`, unless the name is taken."""
        return await self.save(spec, if_version=0)

    async def update(self, name: str, /, **changes: Any) -> AgentSpec:
        """A new version with these fields changed; None resets one. From `name@3`, it brings that version back.

        `permissions.deny` changes one part of a field, and leaves the others.
        """
        from oarlock.project.agent_files import to_fields

        latest = await self.get(split_reference(name)[0])
        if changes.setdefault("name", latest.name) != latest.name:
            raise SpecError("An agent keeps its name. Save it under the new one, and delete this one.", "name")
        if "version" in changes:
            raise SpecError(f"The store numbers the versions. To bring one back, update {latest.name}@N.", "version")
        fields = to_fields(await self.get(name))
        for path, value in changes.items():
            field, dot, part = path.partition(".")
            if dot and not isinstance(fields.setdefault(field, {}), dict):
                raise SpecError("It has no parts.", field)
            if dot and value is None:
                fields[field].pop(part, None)
            else:
                (fields[field] if dot else fields)[part or field] = value
        return await self.save(fields, if_version=latest.version)

    async def load(self, *files: StrPath, check_only: bool = False) -> builtins.list[AgentSpec]:
        """Save the agents in YAML, JSON or Markdown files, all or none. They may refer to each other."""
        from oarlock.project.agent_files import read

        return await self.import_(read(files), check_only=check_only)

    async def import_(self, files: Mapping[str, str], *, check_only: bool = False) -> builtins.list[AgentSpec]:
        """`load`, from the texts of files by their names."""
        from oarlock.project.agent_files import parsed

        specs = await self._checked([(parsed(name, text), name) for name, text in files.items()])
        return specs if check_only else await agents.save(self._store, specs, None)

    async def export(self, reference: str, format: str = "yaml") -> str:
        """The text of a file that `load` takes: `yaml`, `json` or `md`."""
        from oarlock.project.agent_files import written

        return written(await self.get(reference), format)

    async def diff(self, first: str, second: str) -> str:
        """A unified diff between two agents, or two versions of one, as YAML."""
        from difflib import unified_diff

        before, after = (await self.export(first)).splitlines(), (await self.export(second)).splitlines()
        return "\n".join(unified_diff(before, after, first, second, lineterm=""))

    async def delete(self, name: str) -> None:
        """With all its versions, unless an agent or a schedule uses it. Its runs stay, and can be continued."""
        if split_reference(name)[1] is not None:
            raise ConfigError("An agent is deleted with all its versions. Give its name alone.")
        if (await self.get(name)).version == 0:
            raise ConflictError(f"{name} is a starter, and always there. Save your own {name} to replace it.")
        uses = [(f"the schedule {item.name}", item.agent) for item in await schedules.listed(self._store)]
        for spec in await agents.latest(self._store):
            uses += [
                (f"the agent {spec.name}", used) for _, used in references.references_in(spec) if spec.name != name
            ]
        for user, used in uses:
            starter_stays = name in STARTERS and used in (name, f"{name}@0")
            if used.partition("@")[0] == name and not starter_stays:
                raise ConflictError(f"{name} is used by {user}. Change or delete that first.")
        await agents.delete(self._store, name)

    async def _checked(self, given: Sequence[tuple[Spec, str]]) -> builtins.list[AgentSpec]:
        from oarlock.project.agent_files import to_spec
        from oarlock.runtime import validation

        specs, sources, source = dict[str, AgentSpec](), dict[str, str](), ""
        try:
            for fields, source in given:
                validation.check_name(self._services, (spec := to_spec(fields)).name)
                if spec.name in specs:
                    raise SpecError(f"{sources[spec.name]} has the same.", "name")
                specs[spec.name], sources[spec.name] = spec, source
            for name, spec in specs.items():
                source = sources[name]
                await validation.check(self._services, spec, specs)
        except SpecError as error:
            raise SpecError(error.problem, error.field, source) from None
        return [*specs.values()]
