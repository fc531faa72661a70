"""The brief: what this install can do, generated from its types and from what it has."""

from collections.abc import Iterator
from typing import Any

from msgspec import NODEFAULT
from msgspec import inspect as types

from oarlock.protocol.codec import encode
from oarlock.protocol.graph import MAX_ITEMS, MAX_NODES, Edge, Gate, Graph, Node
from oarlock.protocol.names import RESERVED
from oarlock.protocol.spec import AgentSpec, McpServer, Permissions, Sandbox, Subagent
from oarlock.runtime import overview, references
from oarlock.runtime.services import Services
from oarlock.store import memory

_WORDS: dict[type, str] = {
    types.StrType: "text",
    types.IntType: "integer",
    types.FloatType: "number",
    types.BoolType: "boolean",
}

_OPENING = f"""\
# Writing agents for this Oarlock

An agent is a YAML or JSON file, or Markdown with front matter whose text is the system prompt. Every save is a new
version. A file that is wrong is refused, with the field at fault. Files that refer to each other are added together.

```sh
oarlock agents add FILE...      # --check only checks them
oarlock NAME "input"            # exit code 3: it waits for `oarlock answer`; see `oarlock pending`
oarlock runs show ID            # the result, and the tree of runs with their cost
oarlock schedules add NAME --agent AGENT --cron "0 3 * * *" --input "..."
```

These names are taken: {", ".join(RESERVED)}.

```yaml
name: checker
description: Reviews a change for faults.
model: fast
system_prompt: You review changes. Name each fault with its file and line.
tools: [Read, Grep, Glob, Bash]
permissions: {{allow: ["Bash(git diff:*)"], deny: ["Read(.env)"]}}
permission_mode: dontAsk
max_budget_usd: 0.5
```

Reads inside the working directory, registered tools, memory and MCP servers run unasked. Edits, Bash and WebFetch wait
for a person, unless a rule or the mode allows them; with `dontAsk` they are denied instead. Never write a secret into a
file: name it as `${{secret:NAME}}` in `env`, `api_key`, `headers` or `mcp_servers`. `memory` brings MemoryRead,
MemoryWrite, MemorySearch and MemoryDelete, or just those of them that `tools` names.

```yaml
name: fix-and-check
graph:
  nodes:
    - {{id: fix, agent: coder}}
    - {{id: tests, gate: {{command: make test, on_fail: retry}}}}
    - {{id: check, agent: checker, gate: {{pass_phrase: APPROVED, on_fail: retry}}}}
    - {{id: report, agent: summarizer, input: "Task: {{{{ run.input }}}}\\nResult: {{{{ input }}}}"}}
  edges:
    - {{from: fix, to: tests}}
    - {{from: tests, to: check}}
    - {{from: check, to: report, condition: "'nothing to fix' not in output"}}
```

A graph has up to {MAX_NODES} nodes and no cycle. A node runs once all before it have ended, and is skipped if none of
its edges is followed. One with no edge to it gets the run's input. A gate hands on the work that it checked, not its
own words. Between a producer and a gate that retries, nothing may branch off. A graph's rules, mode, sandbox, budget,
`env` and `memory` hold for its nodes, and its `model` for those that name none.

Templates and expressions are Jinja; put them in quotes. An unknown name is an error. They have `run.input`, `run.id`,
and for each earlier node `nodes.ID.output`, `.status`, `.feedback` and `.branch`. A node's also have `input`, `inputs`
(by node), with `map` (up to {MAX_ITEMS}) `item` and `index`, and in a producer `feedback`. A condition has `output`,
and after a gate `passed` and `feedback`. An agent with an `output_schema` gives data: `output.severity`. There are the
filters `lines` and `fromjson` besides Jinja's.
"""


async def brief(services: Services) -> str:
    lines = [_OPENING, "## Fields"]
    for kind in (AgentSpec, Graph, Node, Gate, Edge, Permissions, Sandbox, McpServer, Subagent):
        lines += ["", f"### {kind.__name__}", *_fields(kind)]
    sections = {
        "Tools": [_tool(info) for info in await services.tools.list() if not info.error],
        "Saved agents": [
            f"`{spec.name}` (version {spec.version}, {spec.runner}): {_first(spec.description)}"
            for spec in (await references.every(services)).values()
        ],
        "Models": [
            "Leave `model` out, name a tier (`fast`, `default`, `reasoning`), or write `provider:id`.",
            *(f"`{m.name}` {', '.join(m.tiers)}".strip() for m in await overview.models(services) if not m.problem),
        ],
        "Runners": [
            f"`{info.name}` takes: {_takes(info.name, info.capabilities)}"
            for info in (await services.runners.discover((), False)).items
            if info.found
        ],
        "Secrets": [f"`{name}`" for name in services.vault.names],
        "Memory namespaces": [f"`{name}`" for name in (await memory.namespaces(services.store))[:100]],
    }
    for title, items in sections.items():
        lines += ["", f"## {title}", *(f"- {item}" for item in items or ["None yet."])]
    folder, file = services.tools.folder, services.tools.mcp_file
    lines += ["", f"A function with `@oarlock.tool` in {folder}/*.py is a tool. MCP servers are listed in {file}."]
    return "\n".join(lines) + "\n"


def _fields(kind: type) -> Iterator[str]:
    info = types.type_info(kind)
    assert isinstance(info, types.StructType)
    if kind is not AgentSpec and (kind.__doc__ or "").strip():
        yield _first(kind.__doc__ or "", whole=True)
    for field in info.fields:
        about = (
            (field.type.extra_json_schema or {}).get("description") if isinstance(field.type, types.Metadata) else ""
        )
        plain = isinstance(field.default, str | int | float) and field.default not in (NODEFAULT, "")
        usual = ", required" if field.required else f", default {encode(field.default).decode()}" if plain else ""
        if field.name != "version":
            yield f"- `{field.encode_name}` ({_type(field.type)}{usual}){f': {about}' if about else ''}"


def _type(kind: Any) -> str:
    match kind:
        case types.Metadata():
            return _type(kind.type)
        case types.UnionType():
            return " or ".join(_type(part) for part in kind.types if not isinstance(part, types.NoneType))
        case types.LiteralType():
            return " | ".join(map(str, kind.values))
        case types.VarTupleType():
            return f"list of {_type(kind.item_type)}"
        case types.DictType():
            return f"mapping to {_type(kind.value_type)}"
        case types.StructType():
            return kind.cls.__name__
    return _WORDS.get(type(kind), "any")


def _tool(info: Any) -> str:
    required = info.input_schema.get("required", ())
    arguments = ", ".join(name + "?" * (name not in required) for name in info.input_schema.get("properties", {}))
    return f"`{info.name}{'' if info.source == 'mcp' else f'({arguments})'}`: {_first(info.description)}"


def _takes(name: str, can: Any) -> str:
    options = [option.replace("output_type", "output_schema") for option in can.options]
    return (
        "every field but `auth`" if name == "native" else ", ".join([*options, *["rules and modes"] * can.permissions])
    )


def _first(text: str, *, whole: bool = False) -> str:
    line = " ".join(text.split())
    return line if whole else line.partition(". ")[0][:300]
