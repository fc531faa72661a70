"""`oarlock bundle`: a copy of the runtime that a project keeps, and installs with pip."""

import hashlib
import json
from importlib.metadata import distribution
from itertools import count
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument

import oarlock
from oarlock import ConfigError, Runtime
from oarlock.cli.command import execute_here
from oarlock.cli.terminal import say
from oarlock.protocol.extras import requirements

#: The digest of each file as it was written, which tells ours from the user's.
MANIFEST = ".bundle.json"
#: Once the user has changed one of these, it is theirs.
_TO_EDIT = ("example.py", "README.md")
_README = """\
# Oarlock, bundled

This is a copy of the Oarlock runtime, under the MIT licence. Install it with `pip install` and this folder's path, set
a model's key, and run `example.py`.

`oarlock bundle` upgrades it. That keeps the files that you add, and your changes to this file and the example. Your
version of any other file is put beside the new one, as `.mine`.

Many `.gitignore` files leave out `lib/`. If yours does, add `!/lib/` to it.
"""


def bundle(folder: Annotated[str, Argument(help="Where to write it.")] = "lib/agents") -> None:
    """Write a pip-installable copy of the runtime, with an example. Run it again to upgrade that."""

    async def body(rt: Runtime) -> None:
        try:
            _write(Path(folder), _files())
        except OSError as error:
            raise ConfigError(f"Cannot write {error.filename}: {error.strerror}.") from None
        path = folder if folder.startswith(("/", ".")) else f"./{folder}"
        say(f"Wrote {folder}. To try it: pip install {path} && python {folder}/example.py")

    execute_here("memory", body)


def _files() -> dict[str, bytes]:
    package = Path(oarlock.__file__).parent
    own = [path for path in sorted(package.rglob("*")) if path.is_file() and "__pycache__" not in path.parts]
    files = {f"src/oarlock/{path.relative_to(package)}": path.read_bytes() for path in own if ".mine" not in path.name}
    example = files["src/oarlock/example.txt"]
    return files | {"pyproject.toml": _project().encode(), "README.md": _README.encode(), "example.py": example}


def _project() -> str:
    installed = distribution("oarlock")
    lists = {name: json.dumps(needed, indent=4) for name, needed in requirements().items()}
    return "\n".join(
        [
            '[build-system]\nrequires = ["hatchling>=1.27"]\nbuild-backend = "hatchling.build"\n',
            f'[project]\nname = "oarlock"\nversion = "{installed.version}"\nlicense = "MIT"',
            f'requires-python = "{installed.metadata["Requires-Python"]}"\ndependencies = {lists.pop("")}\n',
            "[project.optional-dependencies]",
            *(f"{name} = {needed}" for name, needed in lists.items()),
            '\n[project.scripts]\noarlock = "oarlock.cli:main"\n',
            '[tool.hatch.build]\nignore-vcs = true\nexclude = ["*.mine*"]\n',
        ]
    )


def _digest(data: bytes) -> str:
    """Git may change line ends, and that is no edit."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def _write(folder: Path, files: dict[str, bytes]) -> None:
    manifest = folder / MANIFEST
    try:
        before = msgspec.json.decode(manifest.read_bytes(), type=dict[str, str]) if manifest.exists() else {}
    except msgspec.DecodeError as error:
        raise ConfigError(f"{manifest} is damaged ({error}). Restore it, or bundle into a new folder.") from None
    if not manifest.exists() and (folder / "pyproject.toml").exists():
        raise ConfigError(f"{folder} holds another project. Name a new folder, such as lib/agents.")
    for name in {**before, **files}:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ConfigError(f"{folder / name} leads out of {folder}, so nothing was written.")
    folder.mkdir(parents=True, exist_ok=True)
    if not before:
        manifest.write_text("{}")  # So that a run that is cut short can be repeated.
    for name in {**before, **files}:
        path, new = folder / name, files.get(name)
        if path.exists() and _digest(path.read_bytes()) not in (before.get(name), new is not None and _digest(new)):
            if name in _TO_EDIT or new is None:
                say(f"Kept your {path}.")
                continue
            spare = next(p for n in count() if not (p := path.with_name(f"{path.name}.mine{n or ''}")).exists())
            say(f"You had changed {path}. Your version is now {path.rename(spare)}.", "yellow")
        if new is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(new)
    manifest.write_text(json.dumps({name: _digest(data) for name, data in files.items()}, indent=0) + "\n")
