"""Glob and Grep: their arguments, what they may touch, and their bounded results."""

import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from oarlock.protocol.access import Access
from oarlock.protocol.codec import well_formed
from oarlock.protocol.errors import ToolError
from oarlock.tools.arguments import invalid
from oarlock.tools.builtin.base import Arguments, Builtin, file_access, resolve, shown
from oarlock.tools.contract import ToolContext, ToolReply
from oarlock.tools.threads import Stop

GLOB_FILES = 500
GREP_LINES = 250
RESULT_CHARS = 40_000
MAX_CONTEXT = 1000


class GlobArguments(Arguments):
    pattern: Annotated[str, Meta(min_length=1, max_length=4096, description='Like "**/*.py" or "src/*.{ts,tsx}".')]
    path: Annotated[str, Meta(description="The folder to search; by default the working directory.")] = ""


class GrepArguments(Arguments):
    pattern: Annotated[str, Meta(min_length=1, max_length=10_000, description="A regular expression.")]
    path: Annotated[str, Meta(description="The file or folder to search; by default the working directory.")] = ""
    glob: Annotated[
        str, Meta(max_length=4096, description='Only these files: "*.py" at any depth, "src/**/*.ts", or "!*.md".')
    ] = ""
    output_mode: Annotated[
        Literal["content", "files_with_matches", "count"],
        Meta(description="The matching lines, only the paths, or the number of matching lines in each file."),
    ] = "content"
    ignore_case: Annotated[bool, Meta(description="Ignore case.")] = field(name="-i", default=False)
    numbered: Annotated[bool, Meta(description="Show line numbers.")] = field(name="-n", default=True)
    after: Annotated[int, Meta(ge=0, le=MAX_CONTEXT, description="Lines after a match.")] = field(name="-A", default=0)
    before: Annotated[int, Meta(ge=0, le=MAX_CONTEXT, description="Lines before it.")] = field(name="-B", default=0)
    around: Annotated[int, Meta(ge=0, le=MAX_CONTEXT, description="Lines on both sides.")] = field(name="-C", default=0)
    head_limit: Annotated[int, Meta(ge=0, description="The most lines of output; 0 for all that fit.")] = GREP_LINES
    offset: Annotated[int, Meta(ge=0, description="Lines of output to skip, to get the next page.")] = 0


class Glob(Builtin[GlobArguments]):
    description = (
        "List the files whose paths match a glob pattern, sorted by path. * stays within one folder and ** crosses "
        'folders, so "**/*.py" finds Python files at any depth. Dotfiles are included. Symbolic links, .git and '
        "whatever .gitignore names are left out; to look inside an ignored folder, give it as path."
    )
    arguments = GlobArguments
    read_only = True
    max_result_chars = 100_000

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        return Access("read", _split(self.parse(input), ctx)[0], True)

    def work(self, args: GlobArguments, ctx: ToolContext, stop: Stop) -> ToolReply:
        from oarlock.tools.search.walk import Search

        root, pattern = _split(args, ctx)
        if not os.path.isdir(root):
            raise ToolError(f"Cannot search {shown(root, ctx)}: there is no such folder.")
        search = Search(root, "/" + pattern, ctx, stop)
        prefix = shown(os.path.join(root, ""), ctx)
        lines, cut = _take((prefix + path for path in search.files()), 0, GLOB_FILES)
        if cut:
            lines.append(f"[Cut after {len(lines)} files. Narrow the pattern or the path.]")
        hint = "" if "**" in pattern else f' To look in subfolders too, use "**/{pattern}".'
        return ToolReply(well_formed("\n".join((lines or ["No files found." + hint]) + search.notes)))


class Grep(Builtin[GrepArguments]):
    description = (
        "Search the contents of files with a Perl-style regular expression, one line at a time. Results are "
        "path:line:text, sorted by path. Escape punctuation that you mean literally, as in print\\(. Dotfiles are "
        "searched. Binary files, symbolic links, .git and whatever .gitignore names are not; to search an ignored "
        "file or folder, give it as path. For a wide search, start with output_mode files_with_matches."
    )
    arguments = GrepArguments
    read_only = True
    max_result_chars = 100_000

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        args = self.parse(input)
        if args.glob.startswith(("/", "~/")) or ".." in args.glob.split("/"):
            raise invalid(f"`glob` is {args.glob!r:.200}, but it only picks among the files in `path`. Set `path`")
        _root(args.path, ctx)
        return file_access("read", args.path, ctx)

    def work(self, args: GrepArguments, ctx: ToolContext, stop: Stop) -> ToolReply:
        from oarlock.tools.search.lines import count_lines, matching_lines
        from oarlock.tools.search.pattern import compile_pattern
        from oarlock.tools.search.ripgrep import sifter
        from oarlock.tools.search.walk import Search

        root = _root(args.path, ctx)
        pattern = compile_pattern(args.pattern, args.ignore_case)
        search = Search(root, args.glob, ctx, stop)
        prefix = shown(os.path.join(search.folder, ""), ctx)
        before, after = args.before or args.around, args.after or args.around

        def results(paths: Iterator[str]) -> Iterator[str]:
            last: tuple[str, int] | None = None
            for path in paths:
                if args.output_mode == "count":
                    if count := count_lines(search, path, pattern):
                        yield f"{prefix}{path}:{count}"
                elif args.output_mode == "files_with_matches":
                    if next(matching_lines(search, path, pattern, 0, 0), None):
                        yield prefix + path
                else:
                    for number, text, matched in matching_lines(search, path, pattern, before, after):
                        if (before or after) and last not in (None, (path, number - 1)):
                            yield "--"
                        last, mark = (path, number), ":" if matched else "-"
                        yield prefix + path + mark + (f"{number}{mark}" if args.numbered else "") + text

        with sifter(search, pattern.for_ripgrep, ctx.env) as sift:
            lines, cut = _take(results(search.files(sift)), args.offset, args.head_limit)
        if cut:
            following = args.offset + len(lines)
            lines.append(f"[Cut after {len(lines)} lines. Narrow the search, or go on with offset={following}.]")
        nothing = f"No matches past offset {args.offset}." if args.offset else "No matches found."
        return ToolReply(well_formed("\n".join((lines or [nothing]) + search.notes)))


def _root(path: str, ctx: ToolContext) -> str:
    root = resolve(path, ctx)
    if ".git" in os.path.relpath(root, os.path.realpath(ctx.cwd)).split("/"):
        raise ToolError(f"Cannot search {shown(root, ctx)}: .git is never searched. Use git itself.")
    return root


def _split(args: GlobArguments, ctx: ToolContext) -> tuple[str, str]:
    """The folder that the pattern's leading literal parts lead to, which is what gets judged, and the rest of it."""
    parts = (args.pattern + "*" if args.pattern.endswith("/") else args.pattern).split("/")
    literal = next((i for i, part in enumerate(parts) if re.search(r"[*?\[{\\]", part)), len(parts) - 1)
    folder, rest = "".join(part + "/" for part in parts[:literal]), "/".join(parts[literal:])
    if re.search(r"(^|[/{,])\.\.($|[/},])|^\{(.*,)?/", rest):
        raise invalid(f"`pattern` is {args.pattern!r:.200}: `..` or an absolute path may only come before any wildcard")
    return _root(folder if folder.startswith("~/") else os.path.join(args.path, folder), ctx), rest


def _take(lines: Iterator[str], offset: int, limit: int) -> tuple[list[str], bool]:
    """One page of lines, and whether more follow."""
    taken: list[str] = []
    size = 0
    for number, line in enumerate(lines):
        if number >= offset:
            if (size := size + len(line) + 1) > RESULT_CHARS or 0 < limit == len(taken):
                return taken, True
            taken.append(line)
    return taken, False
