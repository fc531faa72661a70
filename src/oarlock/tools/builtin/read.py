"""Read: a page of a text file or a PDF, or an image."""

import io
import os
from typing import Annotated, Any, BinaryIO

from msgspec import Meta

from oarlock.protocol.access import Access
from oarlock.protocol.codec import well_formed
from oarlock.protocol.errors import ToolError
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
from oarlock.tools.builtin.pdf import PDF_PAGES, pdf_text
from oarlock.tools.contract import ToolContext, ToolReply
from oarlock.tools.files import BOM, MB, open_regular, why_not_text
from oarlock.tools.threads import Stop

PAGE_LINES = 2000
PAGE_CHARS = 60_000
LINE_CHARS = 2000
_LINE_BYTES = 4 * LINE_CHARS + 8


class ReadArguments(FileArguments):
    offset: Annotated[int, Meta(ge=0, description="The first line to show, counted from 1.")] = 1
    limit: Annotated[int, Meta(ge=1, description="The most lines to show.")] = PAGE_LINES
    pages: Annotated[
        str, Meta(description=f'PDFs only: a page or a range, like "3" or "5-9"; {PDF_PAGES} at most.')
    ] = ""


class Read(Builtin[ReadArguments]):
    description = (
        "Read a file. Text comes back with a line number and a tab before each line; those are not part of the file. "
        f"A long file comes in pages of up to {PAGE_LINES} lines, with a note on how to go on; use offset and limit "
        "when you know which part you need. PNG, JPEG, GIF and WebP files are shown to you as images, and PDFs as the "
        "text of their pages. Ask for several files in one turn when you need them all."
    )
    arguments = ReadArguments
    read_only = True
    max_result_chars = 100_000

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        return file_access("read", self.parse(input).file_path, ctx)

    def work(self, args: ReadArguments, ctx: ToolContext, stop: Stop) -> ToolReply:
        path = resolve(args.file_path, ctx)
        name, key = shown(path, ctx), state_key(path)
        try:
            with open_regular(path) as file:
                info = os.fstat(file.fileno())
                if info.st_size > MAX_FILE_BYTES:
                    return _show(file, name, args, {key: f"{info.st_size}:{info.st_mtime_ns}"}, stop)
                data = file.read(MAX_FILE_BYTES) if info.st_size == 0 else file.read(info.st_size)
            return _show(io.BytesIO(data), name, args, {key: fingerprint(data)}, stop)
        except FileNotFoundError:
            problem = well_formed(f"Cannot read {name}: there is no file at {path}. Look for it with Glob.")
            if key in ctx.state:  # The model now knows that it is gone, and may Write it anew.
                return ToolReply(problem, is_error=True, state={key: ABSENT})
            raise ToolError(problem) from None
        except (OSError, ValueError) as error:
            advice = " List it with Glob." if os.path.isdir(path) else ""
            raise ToolError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.{advice}") from None


def _show(file: BinaryIO, name: str, args: ReadArguments, state: dict[str, str], stop: Stop) -> ToolReply:
    from oarlock.tools import attachments, media

    head = file.read(8192)
    file.seek(0)
    media_type = media.media_type_of(head)
    if media_type == media.PDF:
        text, note = pdf_text(file, args.pages, stop)
        return ToolReply(_page(io.BytesIO(text.encode()), args, stop) + note, state=state)
    if args.pages:
        raise ValueError("`pages` is for PDFs, and this is not one. Use offset and limit for text")
    if media_type:
        if args.offset > 1:
            raise ValueError("it is an image, which has no lines. Leave out `offset`")
        image = attachments.checked_attachment(os.path.basename(name), file.read(attachments.MAX_IMAGE_BYTES + 1))
        return ToolReply(f"The image {name}.", files=(image,), state=state)
    if cause := why_not_text(head):
        raise ValueError(cause)
    file.seek(len(BOM) if head.startswith(BOM) else 0)
    return ToolReply(_page(file, args, stop), state=state)


def _page(file: BinaryIO, args: ReadArguments, stop: Stop) -> str:
    first = max(args.offset, 1)
    skipped = _skip_lines(file, first - 1, stop)
    lines: list[str] = []
    notes = []
    size, more, garbled = 0, False, False
    while raw := file.readline(_LINE_BYTES):
        if more := len(lines) == min(args.limit, PAGE_LINES) or size > PAGE_CHARS:
            break
        text = raw.removesuffix(b"\r\n").removesuffix(b"\n").decode(errors="replace")
        if len(text) > LINE_CHARS:
            text = f"{text[:LINE_CHARS]} [line cut at {LINE_CHARS} characters]"
        garbled = garbled or text.count("\ufffd") > raw.count("\ufffd".encode())
        lines.append(f"{first + len(lines):>6}\t{text}")
        size += len(lines[-1])
        if more := not raw.endswith(b"\n") and not _finish_line(file, stop):
            break
    if not lines:
        if skipped:
            raise ValueError(f"offset {first} is past its end; its last line is {skipped}")
        return "[The file is empty.]"
    if garbled:
        notes.append("[Bytes that are not UTF-8 are shown as \ufffd. Edit keeps them; leave them out of old_string.]")
    if any("\r" in line for line in lines):
        notes.append("[Some lines hold a lone carriage return (\\r), which is not counted as a line break.]")
    if more:
        notes.append(f"[Lines {first}-{first + len(lines) - 1} shown. Go on with offset={first + len(lines)}.]")
    return "\n".join(lines + notes)


def _skip_lines(file: BinaryIO, count: int, stop: Stop) -> int:
    """Move past `count` lines, and return how many there were."""
    left, last = count, b"\n"
    while left and (chunk := file.read(MB)):
        stop.check()
        if (found := chunk.count(b"\n")) >= left:
            file.seek(-len(chunk.split(b"\n", left)[-1]), os.SEEK_CUR)
            return count
        left, last = left - found, chunk[-1:]
    return count - left + (last != b"\n")


def _finish_line(file: BinaryIO, stop: Stop) -> bool:
    """Move to the next line. False if this one goes on for so long that the page should end here."""
    for _ in range(64):
        stop.check()
        if not (rest := file.readline(MB)) or rest.endswith(b"\n"):
            return True
    return False
