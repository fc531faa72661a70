"""Finding the installed agents. Only `probed` starts any."""

import glob
import os
import re
from collections.abc import Mapping
from importlib.util import find_spec

from msgspec import Struct
from msgspec.structs import replace

from oarlock.protocol.errors import ConfigError
from oarlock.protocol.extras import install_command
from oarlock.runners.contract import Capabilities
from oarlock.runners.installed.catalog import Known, override_variable
from oarlock.tools.threads import Stop, in_stoppable_thread

#: Where installers put programs, which a service's PATH often lacks.
USUAL_FOLDERS = (
    *("~/.local/bin", "~/.claude/local", "~/.opencode/bin", "~/.npm-global/bin", "~/.bun/bin", "~/.cargo/bin"),
    *("~/.volta/bin", "~/.nvm/versions/node/*/bin", "/opt/homebrew/bin", "/usr/local/bin"),
)
PROBE_SECONDS = 20


class RunnerInfo(Struct, frozen=True, kw_only=True):
    """`problem` says why it cannot be used. `version` and `logged_in` are None unless a probe found them out."""

    name: str
    title: str
    protocol: str
    found: bool
    capabilities: Capabilities
    path: str | None = None
    problem: str | None = None
    install: str | None = None
    tested: str | None = None
    version: str | None = None
    logged_in: bool | None = None


class Report(Struct, frozen=True):
    """The runners that were looked for."""

    items: tuple[RunnerInfo, ...]

    def require(self, name: str) -> RunnerInfo:
        """Raises ConfigError, with how to install it, unless that runner was found."""
        for item in self.items:
            if item.name == name:
                return required(item)
        raise ConfigError(f"Unknown runner {name!r}. Choose from: {', '.join(item.name for item in self.items)}.")


def required(info: RunnerInfo) -> RunnerInfo:
    if not info.found:
        raise ConfigError(f"{info.title} cannot be used: {info.problem}. To install it: {info.install}")
    return info


def locate(name: str, known: Known, env: Mapping[str, str]) -> RunnerInfo:
    from oarlock.tools.process import find_program

    variable, program = override_variable(name), os.path.expanduser(known.command[0])
    folders = [found for pattern in USUAL_FOLDERS for found in sorted(glob.glob(os.path.expanduser(pattern)))[::-1]]
    sdk = find_spec("claude_agent_sdk") if known.protocol == "claude" else None
    # The SDK's own copy comes first, as the two are made for each other.
    bundled = [os.path.join(os.path.dirname(sdk.origin), "_bundled")] if sdk and sdk.origin else []
    if given := env.get(variable):
        path = find_program(os.path.abspath(os.path.expanduser(given)), {})
        problem = f"{variable} is {given}, which is not a program"
    else:
        search = {"PATH": os.pathsep.join([*bundled, env.get("PATH", ""), *folders])}
        # A relative path would be whatever the project has there.
        path = None if os.sep in program and not os.path.isabs(program) else find_program(program, search)
        problem = f"{program} is neither on PATH nor in the usual folders, and {variable} is not set"
    if known.protocol == "claude" and sdk is None:
        path, problem = None, "the claude-agent-sdk package is not installed"
    return RunnerInfo(
        name=name,
        title=known.title,
        protocol=known.protocol,
        found=path is not None,
        capabilities=known.capabilities,
        path=path,
        problem=None if path else problem,
        install=install_command("claude") if known.protocol == "claude" else known.install,
        tested=known.tested,
    )


async def probed(info: RunnerInfo, known: Known, env: Mapping[str, str]) -> RunnerInfo:
    if info.path is None:
        return info
    code, said = await in_stoppable_thread(_ask, [info.path, "--version"], env)
    if code != 0 or not (version := re.search(r"\d+\.\d+[\w.+-]*", said)):
        return replace(info, problem=f"it gave no version: {' '.join(said.split())[-200:] or 'no output'}")
    code = (await in_stoppable_thread(_ask, [info.path, *known.login_check], env))[0] if known.login_check else None
    return replace(info, version=version[0], logged_in=None if code is None else code == 0)


def _ask(argv: list[str], env: Mapping[str, str], stop: Stop) -> tuple[int | None, str]:
    from oarlock.tools.process import run_process

    output = bytearray()

    def keep(data: bytes) -> None:
        output.extend(data[: 10_000 - len(output)])

    try:
        code = run_process(argv, cwd="/", env=env, stdin=None, seconds=PROBE_SECONDS, on_output=keep, stop=stop)
    except OSError as error:
        return None, str(error)
    return code, output.decode(errors="replace")
