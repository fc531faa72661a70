"""Which files a search covers, in which order."""

import os
import time
from collections.abc import Iterator

from oarlock.protocol.errors import ToolError
from oarlock.tools.contract import ToolContext
from oarlock.tools.files import MB, open_regular
from oarlock.tools.process import find_program
from oarlock.tools.search import ripgrep
from oarlock.tools.search.globs import IgnoreFile, ignore_file, path_filter
from oarlock.tools.threads import Stop

SEARCH_SECONDS = 60
MAX_NOTES = 5

#: The .gitignore files that apply in a folder, outermost first, each with its own folder.
_Rules = tuple[tuple[str, IgnoreFile], ...]


class Search:
    """One search of a file or a folder. Paths are relative to `folder`."""

    def __init__(self, root: str, ctx: ToolContext, stop: Stop) -> None:
        if not os.path.exists(root):
            raise ToolError(f"Cannot search {root}: there is no such file or folder.")
        if not os.access(root, os.R_OK):
            raise ToolError(f"Cannot search {root}: permission denied.")
        self.only_file = None if os.path.isdir(root) else os.path.basename(root)
        self.folder = os.path.join(os.path.dirname(root) if self.only_file else root, "")
        #: What the model should know about gaps in the results.
        self.notes: list[str] = []
        self._ctx, self._stop = ctx, stop
        self._deadline = time.monotonic() + SEARCH_SECONDS
        self._folders: dict[str, _Rules | None] = {}

    def check(self) -> None:
        self._stop.check()
        if self.late():
            raise TimeoutError

    def late(self) -> bool:
        return time.monotonic() > self._deadline

    def note(self, text: str) -> None:
        if len(self.notes) < MAX_NOTES:
            self.notes.append(f"[{text}]")

    def files(self, glob: str, pattern: str | None = None) -> Iterator[str]:
        """The files that fit `glob`, sorted. Those that cannot match `pattern`, a ripgrep one, may be left out."""
        wanted = path_filter(glob)
        try:
            if self.only_file:
                yield from filter(wanted, [self.only_file])
                return
            self._folders[""] = self._inherited() + self._own_rules(self.folder)
            depth = glob.count("/") if glob.startswith("/") and "**" not in glob else None
            paths = (path for path in self._walk(depth) if wanted(path) and self._covers(path, False))
            yield from self._sifted(paths, pattern)
        except TimeoutError:
            self.notes.append("[The search took too long and is incomplete. Narrow the path or simplify the pattern.]")

    def _sifted(self, paths: Iterator[str], pattern: str | None) -> Iterator[str]:
        if not pattern or not (program := find_program("rg", self._ctx.env)):
            yield from paths
            return
        for batch in ripgrep.batches(paths):
            with self._stop.hold():
                out = ripgrep.ruled_out(program, self.folder, self._ctx.env, pattern, batch, self.check)
            for path in batch:
                if path not in out:
                    self.check()
                    yield path

    def _walk(self, depth: int | None) -> Iterator[str]:
        pending = [""]  # A folder ends in a slash, which also sorts it where its files belong.
        while pending:
            self.check()
            path = pending.pop()
            if path and not path.endswith("/"):
                yield path
            elif (depth is None or path.count("/") < depth) and self._rules_in(path) is not None:
                try:
                    with os.scandir(self.folder + path) as entries:
                        names = [
                            entry.name + "/" * entry.is_dir(follow_symlinks=False)
                            for entry in entries
                            if entry.is_dir(follow_symlinks=False) or entry.is_file(follow_symlinks=False)
                        ]
                except OSError:
                    continue
                pending += (path + name for name in sorted(names, reverse=True))

    def _covers(self, path: str, is_folder: bool) -> bool:
        parent, slash, name = path.rpartition("/")
        rules, whole = self._rules_in(parent + slash), self.folder + path
        if rules is None or name == ".git" or self._ctx.hidden(whole):
            return False
        for base, file in reversed(rules):
            if (ignored := file.verdict(whole[len(base) :], is_folder)) is not None:
                return not ignored
        return True

    def _rules_in(self, folder: str) -> _Rules | None:
        """The rules for a folder's entries, or None if the folder itself is left out."""
        if folder not in self._folders:
            rules: _Rules | None = self._folders[""]
            path = ""
            for name in folder.split("/")[:-1]:
                path += name + "/"
                if path not in self._folders:
                    covered = rules is not None and self._covers(path[:-1], True)
                    self._folders[path] = (rules or ()) + self._own_rules(self.folder + path) if covered else None
                rules = self._folders[path]
        return self._folders[folder]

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
