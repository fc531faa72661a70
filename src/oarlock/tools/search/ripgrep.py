"""Asking ripgrep which files are worth looking at."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from subprocess import PIPE, Popen, TimeoutExpired

from oarlock.tools.search.globs import Rule

_FLAGS = (
    "--no-config --hidden --null --no-messages --no-ignore-messages --no-require-git --no-ignore-parent "
    "--no-ignore-global --no-ignore-dot --no-ignore-exclude --glob=!.git --ignore-file=/dev/stdin"
)
#: What any pipe holds with nobody reading yet. The rules that we send only save time, so they may be left out.
_PIPE_BYTES = 8192
#: A glob for file names that cannot be read in two ways.
_PLAIN_NAME = re.compile(r"(?!.*\*\*)[\w.*-]+(\{[\w.-]+(,[\w.-]+)+\})?")


def candidates(
    program: str,
    folder: str,
    env: Mapping[str, str],
    *,
    glob: str,
    depth: int | None,
    pattern: str | None,
    inherited: Iterable[Rule],
    check: Callable[[], None],
) -> list[str] | None:
    """Sorted relative paths, or None if ripgrep failed. `check` raises to stop it."""
    argv = [program, *_FLAGS.split()]
    # As a type, since --glob would bring ignored files back.
    if not glob.startswith("!") and _PLAIN_NAME.fullmatch(name := glob.rpartition("/")[2]):
        argv += [f"--type-add=wanted:{name}", "--type=wanted"]
    if depth is not None:
        argv.append(f"--max-depth={depth}")
    argv += ["--files"] if pattern is None else ["--files-with-matches", f"--regexp={pattern}"]
    rules = "".join(map(_loosened, inherited)).encode(errors="replace")
    read, write = os.pipe()
    with open(write, "wb") as pipe:
        pipe.write(rules if len(rules) <= _PIPE_BYTES else b"")
    try:
        with (
            open(read, "rb") as stdin,
            Popen([*argv, "--", "."], cwd=folder, env=env, stdin=stdin, stdout=PIPE, stderr=PIPE) as process,
        ):
            try:
                while True:
                    check()
                    with suppress(TimeoutExpired):
                        output, errors = process.communicate(timeout=0.05)
                        break
            finally:
                process.kill()
    except TimeoutError:
        raise
    except OSError:
        return None
    # 2 without a message means only that some file could not be read.
    if errors or process.returncode not in (0, 1, 2):
        return None
    return sorted(os.fsdecode(output).removeprefix("./").removesuffix("\0").split("\0./")) if output else []


def _loosened(rule: Rule) -> str:
    """A rule from above the searched folder, as one that ignores no more. Versions differ on anchoring those."""
    if rule.anchored and not rule.negated:
        return ""
    return f"{'!' * rule.negated}**/{rule.pattern.rpartition('/')[2]}{'/' * rule.folders_only}\n"
