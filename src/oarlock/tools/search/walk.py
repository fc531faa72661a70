"""Which files a search covers, in which order."""

import heapq
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from oarlock.protocol.errors import ToolError
from oarlock.tools.contract import ToolContext
from oarlock.tools.files import MB, open_regular
from oarlock.tools.search.globs import path_filter, suffixes
from oarlock.tools.search.ignores import IgnoreFile, ignore_file
from oarlock.tools.threads import Stop

SEARCH_SECONDS = 60
MAX_NOTES = 5

#: The .gitignore files that apply in a folder, outermost first, each with its own folder.
_Rules = tuple[tuple[str, IgnoreFile], ...]


class Listing(NamedTuple):
    """Covered files in one folder, whose path is empty or ends in a slash."""

    folder: str
    names: list[str]
    #: They are all of its regular files, or all with one of the search's `suffixes`: none is hidden or ignored.
    whole: bool = False


Sift = Callable[[Iterable[Listing]], Iterable[Listing]]


class Search:
    """One search of a file or a folder, for the files that fit `glob`. Paths are relative to `folder`."""

    def __init__(self, root: str, glob: str, ctx: ToolContext, stop: Stop) -> None:
        if not os.path.exists(root):
            raise ToolError(f"Cannot search {root}: there is no such file or folder.")
        if not os.access(root, os.R_OK):
            raise ToolError(f"Cannot search {root}: permission denied.")
        self.only_file = None if os.path.isdir(root) else os.path.basename(root)
        self.folder = os.path.join(os.path.dirname(root) if self.only_file else root, "")
        #: What the model should know about gaps in the results.
        self.notes: list[str] = []
        self.suffixes, self._fits = suffixes(glob), path_filter(glob) if glob else None
        self._depth = glob.count("/") if glob.startswith("/") and "**" not in glob else None
        self._ctx, self.stop = ctx, stop
        self._deadline = time.monotonic() + SEARCH_SECONDS

    def check(self) -> None:
        self.stop.check()
        if time.monotonic() > self._deadline:
            raise TimeoutError

    def note(self, text: str) -> None:
        if len(self.notes) < MAX_NOTES:
            self.notes.append(f"[{text}]")

    def files(self, sift: Sift = iter) -> Iterator[str]:
        """The files, sorted. `sift` may leave some out."""
        waiting: list[str] = []  # A folder's files sort among its subfolders, so each waits for those before it.
        try:
            if self.only_file:
                yield from filter(self._fits, [self.only_file])
                return
            for folder, names, _ in sift(self._listings()):
                while waiting and waiting[0] < folder:
                    self.check()
                    yield heapq.heappop(waiting)
                for name in names:
                    heapq.heappush(waiting, folder + name)
            for path in sorted(waiting):
                self.check()
                yield path
        except TimeoutError:
            self.notes.append("[The search took too long and is incomplete. Narrow the path or simplify the pattern.]")

    def _listings(self) -> Iterator[Listing]:
        """In the order of their folders' paths."""
        pending = [("", self._inherited())]
        while pending:
            self.check()
            folder, rules = pending.pop()
            place = self.folder + folder
            try:
                files, folders, has_rules = _entries(place)
            except OSError:
                continue
            if has_rules:
                rules += self._own_rules(place)
            if folders and (self._depth is None or folder.count("/") + 1 < self._depth):
                below = sorted([f"{folder}{name}/" for name in self._covered(place, folders, rules, True)])
                pending += [(path, rules) for path in reversed(below)]
            if endings := self.suffixes:
                files = [name for name in files if name.endswith(endings)]
            fitting = files if endings else self._fitting(folder, files)
            if fitting and (names := self._covered(place, fitting, rules, False)):
                yield Listing(folder, names, len(names) == len(files))

    def _fitting(self, folder: str, names: list[str]) -> list[str]:
        fits = self._fits
        return [name for name in self._checked(names) if fits(folder + name)] if fits else names

    def _covered(self, place: str, names: list[str], rules: _Rules, is_folder: bool) -> list[str]:
        hidden, ignored = self._ctx.hidden, {".git"}
        for base, file in rules:
            if suspects := file.suspects(place[len(base) :], names, is_folder):
                ignored.update(name for name in self._checked(suspects) if _ignored(place + name, rules, is_folder))
        return [name for name in names if name not in ignored and not hidden(place + name)]

    def _checked(self, names: list[str]) -> Iterator[str]:
        """For work that a hostile pattern can make slow."""
        for name in names:
            self.check()
            yield name

    def _inherited(self) -> _Rules:
        """The rules from above: up to the repository's root or, outside one, to the working directory."""
        line = [self.folder[: at + 1] for at, character in enumerate(self.folder) if character == "/"]
        cwd = os.path.join(os.path.realpath(self._ctx.cwd), "")
        roots = [folder for folder in line if os.path.lexists(folder + ".git")]
        top = roots[-1] if roots else cwd if cwd in line else self.folder
        return tuple(rules for folder in line[line.index(top) : -1] for rules in self._own_rules(folder))

    def _own_rules(self, folder: str) -> _Rules:
        if not os.path.isfile(folder + ".gitignore"):
            return ()
        path = os.path.realpath(folder + ".gitignore")
        if self._ctx.hidden(path):
            return ()
        try:
            with open_regular(path) as file:
                return ((folder, ignore_file(file.read(MB).decode("utf-8-sig", "surrogateescape"))),)
        except OSError:
            return ()


def _entries(place: str) -> tuple[list[str], list[str], bool]:
    """A folder's regular files, its subfolders, and whether it has a .gitignore, which may be a link."""
    files, folders, linked = [], [], False
    with os.scandir(place) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                files.append(entry.name)
            elif entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            elif entry.name == ".gitignore":
                linked = True
    return files, folders, linked or ".gitignore" in files


def _ignored(path: str, rules: _Rules, is_folder: bool) -> bool:
    for base, file in reversed(rules):
        if (verdict := file.verdict(path[len(base) :], is_folder)) is not None:
            return verdict
    return False
