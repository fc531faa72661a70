"""Confining commands: bubblewrap on Linux, Seatbelt on macOS."""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from oarlock.protocol.errors import ConfigError
from oarlock.tools.process import find_program

#: Inside a writable folder these stay as they are: git or an agent would run what they hold, outside the sandbox.
_READ_ONLY = (".git/hooks", ".git/config", ".claude", ".mcp.json", ".codex", ".gemini", ".cursor", ".oarlock")
#: Empty and private in the sandbox. They hold the sockets of services such as Docker.
_SCRATCH = ("/tmp", "/var/tmp", "/run")
_working: set[tuple[str, bool]] = set()


@dataclass(frozen=True)
class Confinement:
    """Paths are absolute, with links resolved."""

    program: str
    writable: tuple[str, ...]
    hidden: tuple[str, ...]
    network: bool

    def __call__(self, argv: list[str]) -> list[str]:
        options = self._seatbelt() if sys.platform == "darwin" else self._bubblewrap()
        return [self.program, *options, "--", *argv]

    def check(self) -> None:
        """Try it once for each process. This blocks."""
        if (self.program, self.network) in _working:
            return
        tried = subprocess.run(self(["/bin/sh", "-c", ":"]), capture_output=True, text=True, errors="replace", env={})
        if tried.returncode:
            raise ConfigError(
                f"sandbox was asked for, and {self.program} does not work here: {tried.stderr.strip()[-500:]} "
                "On Linux it needs user namespaces, which containers often forbid."
            )
        _working.add((self.program, self.network))

    def _frozen(self) -> list[str]:
        return [os.path.realpath(os.path.join(folder, name)) for folder in self.writable for name in _READ_ONLY]

    def _bubblewrap(self) -> list[str]:
        options = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--ro-bind", "/", "/"]
        options += ["--dev", "/dev", "--proc", "/proc", "--setenv", "TMPDIR", "/tmp"]
        mounts = [(path, ["--tmpfs", path]) for path in filter(os.path.isdir, map(os.path.realpath, _SCRATCH))]
        # A mount point cannot be renamed, so .git cannot be swapped for one with other hooks.
        gits = [git for folder in self.writable if os.path.realpath(git := os.path.join(folder, ".git")) == git]
        mounts += [(path, ["--bind", path, path]) for path in (*self.writable, *filter(os.path.isdir, gits))]
        frozen = [path for path in self._frozen() if any(path.startswith(folder + "/") for folder in self.writable)]
        frozen += filter(os.path.isfile, gits)
        if self.network:
            options.append("--share-net")
            frozen.append(os.path.realpath("/etc/resolv.conf"))
        mounts += [(path, ["--ro-bind", path, path]) for path in filter(os.path.exists, frozen)]
        for path in filter(os.path.exists, self.hidden):
            mounts.append((path, ["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", "/dev/null", path]))
        # The deeper mount wins, and of two on one path the later.
        return options + [word for _, words in sorted(mounts, key=lambda mount: len(mount[0])) for word in words]

    def _seatbelt(self) -> list[str]:
        options: list[str] = []

        def paths(values: tuple[str, ...]) -> str:
            # As parameters, so that no path is ever read as part of the profile.
            first = len(options)
            options.extend(f"-DP{first + index}={value}" for index, value in enumerate(values))
            return " ".join(f'(subpath (param "P{index}"))' for index in range(first, len(options)))

        temporary = os.path.realpath(os.environ.get("TMPDIR") or "/tmp")
        profile = [
            "(version 1) (allow default) (deny file-write*)",
            f'(allow file-write* {paths((*self.writable, temporary))} (regex #"^/dev/(null|zero|tty|fd/.*)$"))',
            f"(deny file-write* {paths(tuple(self._frozen()))})",
            f"(deny file-read* file-write* {paths(self.hidden)})",
            "(deny appleevent-send) (deny lsopen)",
            "" if self.network else "(deny network*)",
        ]
        return [*options, "-p", "\n".join(profile)]


def sandbox_program(environ: Mapping[str, str]) -> str:
    name = "sandbox-exec" if sys.platform == "darwin" else "bwrap"
    if (program := find_program(name, environ)) is None:
        advice = "Install bubblewrap, for instance with `apt install bubblewrap`." if name == "bwrap" else ""
        raise ConfigError(f"sandbox was asked for, and {name} is not on PATH. {advice}".strip())
    return program
