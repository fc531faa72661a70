"""Asking ripgrep which files are worth looking at."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from oarlock.tools.files import MB

_FLAGS = ("--no-config", "--no-messages", "--no-mmap", "--null", "--files-with-matches")
#: Well under the limit on a command line's length, which counts a pointer for each argument too.
_BATCH_BYTES = 128 * 1024
#: ripgrep reads a named file to its end even if it is binary, which Python tells from its start.
_MAX_FILE_BYTES = 8 * MB


def batches(paths: Iterable[str]) -> Iterator[list[str]]:
    """As many paths at a time as fit on one command line."""
    batch: list[str] = []
    size = 0
    for path in paths:
        batch.append(path)
        if (size := size + len(os.fsencode(path)) + 11) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def ruled_out(
    program: str, folder: str, env: Mapping[str, str], pattern: str, paths: list[str], check: Callable[[], None]
) -> set[str]:
    """Those of `paths` that cannot match; none if ripgrep failed. `check` raises to stop it."""
    asked = []
    for path in paths:
        with suppress(OSError):
            if os.path.getsize(folder + path) <= _MAX_FILE_BYTES:
                asked.append(path)
    if not asked:  # Given no file, it would search the whole folder.
        return set()
    argv = [program, *_FLAGS, f"--regexp={pattern}", *("./" + path for path in asked)]
    try:
        process = Popen(argv, cwd=folder, env=env, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    except OSError:
        return set()
    with process:
        try:
            while True:
                check()
                with suppress(TimeoutExpired):
                    output, errors = process.communicate(timeout=0.05)
                    break
        finally:
            process.kill()
    # 2 without a message means only that some file could not be read.
    if errors or process.returncode not in (0, 1, 2):
        return set()
    return set(asked).difference(path.removeprefix("./") for path in os.fsdecode(output).split("\0"))
