"""`oarlock agents`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from oarlock import AgentSpec, ConfigError, Runtime
from oarlock.cli.command import JsonFlag, StoreFlag, execute, group, write_new
from oarlock.cli.completion import agent_names
from oarlock.cli.render import age, brief, show_list
from oarlock.cli.terminal import say, say_diff, say_json
from oarlock.protocol.codec import encode
from oarlock.protocol.names import SECRET

app = group("List, add, change and delete saved agents.")
Name = Annotated[str, Argument(help="An agent, or NAME@3 for a version.", autocompletion=agent_names)]


def show_saved(spec: AgentSpec, as_json: bool) -> None:
    say_json(encode(spec)) if as_json else say(f"Saved {spec.name} as version {spec.version}.")


def format_of(file: str) -> str:
    suffix = Path(file).suffix.lower().removeprefix(".")
    return {"yml": "yaml", "markdown": "md"}.get(suffix, suffix)


@app.command("list")
def list_(store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """List the agents."""

    def row(spec: AgentSpec) -> tuple[str, ...]:
        version = f"v{spec.version}" if spec.version else "starter"
        return spec.name, version, spec.runner, spec.model or "", brief(spec.description)

    async def body(rt: Runtime) -> None:
        show_list(await rt.agents.list(), as_json, row, "")

    execute(store, body)


@app.command()
def add(
    files: Annotated[list[str], Argument(help="YAML, JSON, or Markdown with front matter.")],
    check: Annotated[bool, Option("--check", help="Only check them, and save nothing.")] = False,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Save each file as a new version of its agent: all of them, or none."""

    async def body(rt: Runtime) -> None:
        specs = await rt.agents.load(*files, check_only=check)
        if as_json:
            say_json(encode({"items": specs}))
        for spec in () if as_json else specs:
            say(f"{spec.name} is valid.") if check else show_saved(spec, False)
        named = set(SECRET.findall(encode(specs).decode()))
        for name in sorted(named - {info.name for info in await rt.secrets.list()}):
            say(f"There is no secret {name} yet. Store it with: oarlock secrets set {name}", "yellow")

    execute(store, body)


@app.command()
def show(name: Name, store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Print an agent as YAML. --json has every field, and the version."""

    async def body(rt: Runtime) -> None:
        if as_json:
            say_json(encode(await rt.agents.get(name)))
        else:
            say(await rt.agents.export(name), err=False, end="")

    execute(store, body)


@app.command()
def export(
    name: Name, file: Annotated[str, Argument(help="A new .yaml, .json or .md file.")], store: StoreFlag = None
) -> None:
    """Write an agent as a file that `add` takes."""

    async def body(rt: Runtime) -> None:
        write_new(file, (await rt.agents.export(name, format_of(file))).encode())

    execute(store, body)


@app.command()
def update(
    name: Name,
    changes: Annotated[list[str] | None, Argument(metavar="[FIELD=VALUE]...", help="An empty value resets.")] = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Save a new version with these fields changed. `update NAME@2` brings that version back."""

    def value(field: str, text: str) -> object:
        from oarlock.project import yaml_text

        try:
            is_yaml = text.startswith(("[", "{")) and not field.endswith(("prompt", "description"))
            return yaml_text.parsed(text) if is_yaml else text or None
        except ValueError as error:
            raise ConfigError(f"Cannot read the value of {field}: {error}.") from None

    async def body(rt: Runtime) -> None:
        pairs = [change.partition("=") for change in changes or ()]
        if not all(sign for _, sign, _ in pairs) or not (pairs or "@" in name):
            raise ConfigError("Give the changes as FIELD=VALUE, such as model=fast.")
        before = (await rt.agents.get(name)).permissions
        spec = await rt.agents.update(name, **{field: value(field, text) for field, _, text in pairs})
        show_saved(spec, as_json)
        if lost := {*before.deny, *before.ask} - {*spec.permissions.deny, *spec.permissions.ask}:
            say(f"It has lost the rules {', '.join(sorted(lost))}. To change one list: permissions.allow=...", "yellow")

    execute(store, body)


@app.command()
def versions(name: Name, store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """List an agent's versions."""

    async def body(rt: Runtime) -> None:
        found = await rt.agents.versions(name)
        show_list(found, as_json, lambda v: (f"{v.name}@{v.version}", f"{age(v.saved_at)} ago"), "It is a starter.")

    execute(store, body)


@app.command()
def diff(first: Name, second: Name, store: StoreFlag = None) -> None:
    """Show what differs between two agents or versions, such as NAME@1 and NAME."""

    async def body(rt: Runtime) -> None:
        if text := await rt.agents.diff(first, second):
            say_diff(text, err=False)

    execute(store, body)


@app.command()
def delete(name: Name, store: StoreFlag = None) -> None:
    """Delete an agent with all its versions. Its runs stay."""

    async def body(rt: Runtime) -> None:
        await rt.agents.delete(name)
        say(f"Deleted {name}.")

    execute(store, body)
