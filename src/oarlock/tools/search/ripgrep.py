"""Asking ripgrep which files are worth looking at."""

import os
import re
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from oarlock.tools.files import MB
from oarlock.tools.process import find_program
from oarlock.tools.search.walk import Listing, Search, Sift

#: Given a folder, it reads all the files directly in it, and nothing else.
_FLAGS = ("--no-config", "--no-ignore", "--hidden", "--max-depth=1", "--no-messages", "--no-mmap", "--null", "-l")
#: Well under the limit on a command line's length, which counts a pointer for each argument too.
_BATCH_BYTES = 128 * 1024
#: Batches start small and grow, since a common word fills a page of results from the first few files.
_FIRST_BATCH_FILES = 500
#: ripgrep reads a named file to its end even if it is binary, which Python tells from its start.
_MAX_FILE_BYTES = 8 * MB

#: Listings, each with the arguments that stand for it and the names that those leave out.
_Batch = list[tuple[Listing, list[str], list[str]]]


@contextmanager
def sifter(search: Search, pattern: str | None, env: Mapping[str, str]) -> Iterator[Sift]:
    """Takes the files that cannot match out of listings, if ripgrep is there. No process outlives the block."""
    if not pattern or not (program := find_program("rg", env)):
        yield iter
        return
    argv = [program, *_FLAGS, *(f"--glob=*{suffix}" for suffix in search.suffixes), "--glob=!*/", f"--regexp={pattern}"]

    def start(paths: list[str]) -> "Popen[bytes] | None":
        if paths:  # Given none, it would search the working directory.
            with suppress(OSError):
                process = Popen([*argv, *paths], cwd=search.folder, env=env, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
                stack.callback(stack.enter_context(process).kill)
                return process
        return None

    def sift(listings: Iterable[Listing]) -> Iterator[Listing]:
        """ripgrep reads one batch while the next is being listed; but the first may be all that is needed."""
        # Python finds a word in a few files before ripgrep has started. Any other pattern might run away with it.
        if is_word := re.fullmatch(r"[\w ]+", pattern):
            listings = yield from _first_few(search.folder, iter(listings))
        earlier: Iterable[Listing] = ()
        for number, batch in enumerate(_batches(search.folder, listings)):
            process = start([path for _, paths, _ in batch for path in paths])
            yield from earlier
            earlier = _remaining(search, batch, process)
            if number == 0 and not is_word:
                yield from earlier
        yield from earlier

    with ExitStack() as stack:
        yield sift


def _first_few(root: str, listings: Iterator[Listing]) -> Generator[Listing, None, Iterable[Listing]]:
    """Passes on as many as would make a first batch, while they are small, and returns the rest."""
    size, files = 0, 0
    for listing in listings:
        if (files := files + len(listing.names)) <= _FIRST_BATCH_FILES:
            size += sum(_size(root + listing.folder + name) for name in listing.names)
        if files > _FIRST_BATCH_FILES or size > _MAX_FILE_BYTES:
            return chain([listing], listings)
        yield listing
    return ()


def _batches(root: str, listings: Iterable[Listing]) -> Iterator[_Batch]:
    """As much at a time as fits on one command line."""
    batch: _Batch = []
    size, files, most = 0, 0, _FIRST_BATCH_FILES
    for listing in listings:
        folder, names, whole = listing
        for part in [listing] if whole else [Listing(folder, names[i : i + 50]) for i in range(0, len(names), 50)]:
            large = [] if whole else [name for name in part.names if _size(root + folder + name) > _MAX_FILE_BYTES]
            paths = [f"./{folder}"] if whole else [f"./{folder}{name}" for name in part.names if name not in large]
            batch.append((part, paths, large))
            size += len(os.fsencode("".join(paths))) + 9 * len(paths)
            if (files := files + len(part.names)) > most or size > _BATCH_BYTES:
                yield batch
                batch, size, files, most = [], 0, 0, most * 8
    if batch:
        yield batch


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def _remaining(search: Search, batch: _Batch, process: "Popen[bytes] | None") -> Iterator[Listing]:
    """Only names that were listed come back, whatever ripgrep says; all of them if it failed."""
    found = _matches(search, process) if process else None
    for listing, _, large in batch:
        if found is None:
            yield listing
        elif kept := found.get(listing.folder, set()).union(large):
            yield Listing(listing.folder, [name for name in listing.names if name in kept])


def _matches(search: Search, process: "Popen[bytes]") -> dict[str, set[str]] | None:
    """The names that it found, by folder, or None if it failed."""
    with search.stop.hold():
        while True:
            search.check()
            with suppress(TimeoutExpired):
                output, errors = process.communicate(timeout=0.05)
                break
    # 2 without a message means only that some file could not be read.
    if errors or process.returncode not in (0, 1, 2):
        return None
    found = defaultdict(set)
    for path in os.fsdecode(output).split("\0")[:-1]:
        folder, slash, name = path.removeprefix("./").rpartition("/")
        found[folder + slash].add(name)
    return found
