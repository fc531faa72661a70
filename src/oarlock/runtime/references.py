"""Finding saved agents by reference, and all that they refer to in turn."""

from collections.abc import Iterator, Mapping

from oarlock.protocol.errors import NotFoundError, SpecError
from oarlock.protocol.names import name_problem, split_reference, suggestion
from oarlock.protocol.spec import AgentSpec
from oarlock.runtime.services import Services
from oarlock.runtime.starters import STARTERS
from oarlock.store import agents

MAX_DEPTH = 10
MAX_AGENTS = 500


async def find(services: Services, reference: str) -> AgentSpec | None:
    """A saved agent hides the starter of its name, which is still there as version 0."""
    name, version = split_reference(reference)
    saved = None if name_problem(name) else await agents.get(services.store, name, version)
    return saved or (None if version else STARTERS.get(name))


async def every(services: Services) -> dict[str, AgentSpec]:
    return dict(sorted((STARTERS | {spec.name: spec for spec in await agents.latest(services.store)}).items()))


async def required(services: Services, reference: str) -> AgentSpec:
    if found := await find(services, reference):
        return found
    raise NotFoundError(await why_missing(services, reference))


async def why_missing(services: Services, reference: str, also: Mapping[str, AgentSpec] = {}) -> str:
    name, version = split_reference(reference)
    known = {**await every(services), **also}
    if name in known and version is not None:
        return f"The agent {name} has no version {version}. Its latest is {known[name].version or 0}."
    return f"There is no agent {name!r:.100}. {suggestion(name, known)}"


def references_in(spec: AgentSpec) -> Iterator[tuple[str, str]]:
    """By field, each name that is a saved agent's or, in `tools`, may be."""
    for index, name in enumerate(spec.tools or ()):
        if not name.startswith("mcp__"):
            yield f"tools[{index}]", name
    for index, node in enumerate(spec.graph.nodes if spec.graph else ()):
        if node.agent:
            yield f"graph.nodes[{index}].agent", node.agent


async def snapshot(services: Services, spec: AgentSpec, known: Mapping[str, AgentSpec]) -> dict[str, AgentSpec]:
    """The agents below it. Those in `known` stay as they are. Raises SpecError, with the field of `spec` at fault."""
    found: dict[str, AgentSpec] = {}
    heights: dict[str, int] = {}

    async def visit(current: AgentSpec, path: tuple[str, ...], top: str) -> int:
        height = 0
        for field, reference in references_in(current):
            is_tool, field = field.startswith("tools"), top or field
            if reference in path:
                cycle = " -> ".join((*path[path.index(reference) :], reference))
                raise SpecError(f"An agent cannot use itself: {cycle}. Take one of these out.", field)
            if reference not in found:
                if reference not in known and is_tool and services.tools.get(reference):
                    continue
                if (below := known.get(reference) or await find(services, reference)) is None:
                    if is_tool:
                        continue
                    raise SpecError(await why_missing(services, reference, known), field)
                found[reference] = below
                if len(found) > MAX_AGENTS:
                    raise SpecError(f"It uses more than {MAX_AGENTS} agents.", field)
                heights[reference] = await visit(below, (*path, reference), field) if len(path) <= MAX_DEPTH else 0
            height = max(height, heights[reference] + 1)
            if len(path) + height > MAX_DEPTH + 1:
                raise SpecError(f"Agents may be nested {MAX_DEPTH} levels deep at most.", field)
        return height

    # A session's own agent is one version, so its latest may well use it. What is about to be saved is the latest.
    await visit(spec, (spec.name if known.get(spec.name) is spec else "",), "")
    return found
