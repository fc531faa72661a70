"""Write and Edit: changing a file only if it is still what the model, or the person who approved, saw."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from oarlock.protocol.access import Access
from oarlock.protocol.errors import ToolError
from oarlock.tools.arguments import invalid
from oarlock.tools.builtin.base import (
    ABSENT,
    MAX_FILE_BYTES,
    Builtin,
    FileArguments,
    file_access,
    fingerprint,
    resolve,
    shown,
    state_key,
)
from oarlock.tools.contract import Replaced, ToolContext, ToolReply
from oarlock.tools.files import MB, open_regular, replace_file, why_not_text
from oarlock.tools.threads import Stop, in_thread

#: Sessions that change one file at the same moment take turns, so that neither change is lost.
_LOCKS = [threading.Lock() for _ in range(32)]


class WriteArguments(FileArguments):
    content: Annotated[str, Meta(description="The whole of the file's new text.")]


class EditArguments(FileArguments):
    old_string: Annotated[str, Meta(description="The exact text to replace, without Read's line numbers.")]
    new_string: Annotated[str, Meta(description="The text to put in its place; empty to delete it.")]
    replace_all: Annotated[bool, Meta(description="Replace every match, as when renaming.")] = False


A = TypeVar("A", bound=FileArguments)


class Changer(Builtin[A]):
    def change(self, args: A, old: bytes | None, name: str, *, unseen: bool) -> tuple[bytes, str]:
        """The file's new bytes, and what to tell the model. `unseen` is a file that it could have read, and has not."""
        raise NotImplementedError

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        path = self.parse(input).file_path
        if path.endswith("/"):
            raise invalid(f"`file_path` is {path!r:.200}, which names a folder")
        return file_access("edit", path, ctx)

    async def preview(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        return await in_thread(self._preview, self.parse(input), ctx)

    def _preview(self, args: A, ctx: ToolContext) -> ToolReply:
        from oarlock.tools.builtin.diff import unified_diff

        path = resolve(args.file_path, ctx)
        name, key = shown(path, ctx), state_key(path)
        with _explained(name):
            old, _, now = _load(path)
        seen, can_read = ctx.state.get(key), "Read" in ctx.offered
        if can_read and seen not in (None, now):
            raise ToolError(_stale(name, now))
        new, _ = self.change(args, old, name, unseen=can_read and seen is None)
        return ToolReply(diff=unified_diff(name, old, new), state={} if seen == now else {key: now})

    def work(self, args: A, ctx: ToolContext, stop: Stop) -> ToolReply:
        from oarlock.tools.builtin.diff import unified_diff
        from oarlock.tools.builtin.rewrite import is_utf8

        path = resolve(args.file_path, ctx)
        name, key = shown(path, ctx), state_key(path)
        seen, can_read = ctx.state.get(key), "Read" in ctx.offered
        with _LOCKS[hash(path) % len(_LOCKS)], _explained(name):
            old, info, now = _load(path)
            if seen not in (None, now):
                if can_read:
                    raise ToolError(_stale(name, now))
                # Without Read, this refusal is the model's only way to catch up.
                problem = f"{name} has changed since you last saw it, so nothing was written. Check it, and try again."
                return ToolReply(problem, is_error=True, state={key: now})
            new, text = self.change(args, old, name, unseen=can_read and seen is None)
            diff = unified_diff(name, old, new)
            if new != old:
                with stop.hold():
                    if _load(path)[2] != now:  # A large diff takes long enough for someone to save the file.
                        raise ToolError(_stale(name, now))
                    replace_file(path, new, info)
        if info and info.st_nlink > 1 and new != old:
            text += " It was a hard link; its other names keep the old content."
        if not diff.replace("\ufffd", "").isascii() and not is_utf8(new):
            text += " The file is not UTF-8 throughout, and the new text was written as UTF-8."
        after = fingerprint(new)
        return ToolReply(
            text, diff=diff, state={key: after}, replaced=None if new == old else Replaced(path, old, after)
        )


class Write(Changer[WriteArguments]):
    description = (
        "Create a file, with any missing folders, or replace all of an existing one. Read an existing file first, and "
        "prefer Edit when only part of it changes. A replaced file keeps its line endings and permissions."
    )
    arguments = WriteArguments

    def change(self, args: WriteArguments, old: bytes | None, name: str, *, unseen: bool) -> tuple[bytes, str]:
        from oarlock.tools.builtin.rewrite import overwritten

        if old is None:
            return args.content.encode(), f"Created {name}."
        if unseen:
            advice = "It is not text; to replace it, delete it first" if why_not_text(old) else "Read it first"
            raise ToolError(f"{name} exists and you have not read it, so nothing was written. {advice}.")
        new = overwritten(old, args.content)
        return new, f"{name} already has this content." if new == old else f"Wrote {name}."


class Edit(Changer[EditArguments]):
    description = (
        "Replace text in an existing file. old_string must match exactly, indentation included, and in one place "
        "only: add neighbouring lines until it does, or set replace_all. Write line breaks as plain newlines; the "
        "file keeps its own line endings. If the file has changed since you read it, read it again first."
    )
    arguments = EditArguments

    def parse(self, input: dict[str, Any]) -> EditArguments:
        args = super().parse(input)
        if not args.old_string:
            raise invalid("`old_string` is empty. To insert, match a neighbouring line; to make a file, use Write")
        if args.old_string == args.new_string:
            raise invalid("`old_string` and `new_string` are the same, so there is nothing to change")
        return args

    def change(self, args: EditArguments, old: bytes | None, name: str, *, unseen: bool) -> tuple[bytes, str]:
        from oarlock.tools.builtin.rewrite import edited

        if old is None:
            raise ToolError(f"Cannot edit {name}: there is no such file. Create it with Write.")
        if cause := why_not_text(old[:8192]):
            raise ToolError(f"Cannot edit {name}: {cause}.")
        growth = len(args.new_string) - len(args.old_string)
        if args.replace_all and growth * old.count(args.old_string.encode()) > MAX_FILE_BYTES:
            raise ToolError(f"Cannot edit {name}: it would grow by more than {MAX_FILE_BYTES // MB} MB.")
        new, count = edited(old, args.old_string, args.new_string, args.replace_all)
        return new, f"Edited {name}." if count == 1 else f"Edited {name} in {count} places."


def _load(path: str) -> tuple[bytes | None, os.stat_result | None, str]:
    """The content, status and fingerprint of a file that may be changed, or that is not there yet."""
    try:
        file = open_regular(path)
    except FileNotFoundError:
        return None, None, ABSENT
    with file:
        info = os.fstat(file.fileno())
        # A rename would get past the file's mode, and so would root.
        if not info.st_mode & 0o222 or not os.access(path, os.W_OK):
            raise OSError(0, "it is read-only")
        if info.st_size > MAX_FILE_BYTES:
            raise OSError(0, f"it is over the limit of {MAX_FILE_BYTES // MB} MB; use a command")
        data = file.read(info.st_size)
    return data, info, fingerprint(data)


def _stale(name: str, now: str) -> str:
    what = "been deleted" if now == ABSENT else "changed"
    return f"{name} has {what} since it was last seen, so nothing was written. Read it again first."


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot change {name}: {error.strerror}.") from None
