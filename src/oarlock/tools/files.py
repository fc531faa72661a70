"""Opening and replacing regular files without hanging, following a link or leaving half a file."""

import errno
import os
import stat
from contextlib import suppress
from typing import BinaryIO

BOM = b"\xef\xbb\xbf"
MB = 1024 * 1024
_WIDE_BOMS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")
_KINDS = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a FIFO (named pipe)", stat.S_IFSOCK: "a socket"}


def open_regular(path: str) -> BinaryIO:
    """Open a path whose links are resolved. Raises OSError, with a readable `strerror`, for any other kind of file."""
    # Look first, since merely opening a device can act on it.
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, f"it is {_KINDS.get(stat.S_IFMT(mode), 'a device')}, not a regular file")
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW))


def why_not_text(data: bytes) -> str | None:
    if data.startswith(_WIDE_BOMS):
        return "it is UTF-16 or UTF-32 text; convert it to UTF-8, for instance with iconv"
    if b"\0" in data:
        return "it is a binary file, or UTF-16 text (it holds NUL bytes)"
    return None


def replace_file(path: str, data: bytes, old: os.stat_result | None) -> None:
    """Put `data` at `path` in one step, keeping the mode, owner and extended attributes of the `old` file."""
    if old is None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        _swap(path, data, old)
    except OSError as error:
        # A bind mount, a file of someone else's or one in a read-only folder can be written but not replaced.
        # Never with hard links: that would change the file under its other names too.
        if old is None or old.st_nlink > 1 or error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS):
            raise
        with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), "wb") as file:
            file.write(data)
            file.truncate()


def _swap(path: str, data: bytes, old: os.stat_result | None) -> None:
    import shutil

    temp = os.path.join(os.path.dirname(path), f".oarlock-{os.urandom(8).hex()}.tmp")
    try:
        with open(os.open(temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666), "wb") as file:
            file.write(data)
            file.flush()
            if old:
                new = os.fstat(file.fileno())
                if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                shutil.copystat(path, temp)
                os.utime(temp)
            os.fsync(file.fileno())
        os.replace(temp, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temp)
        raise
