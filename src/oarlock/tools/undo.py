"""Putting back the files that tools changed, where nobody else has changed them."""

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise

from oarlock.protocol.content import FileChange
from oarlock.tools.builtin.base import MAX_FILE_BYTES, fingerprint
from oarlock.tools.files import open_regular, replace_file


def undo(changes: Sequence[FileChange], blobs: Mapping[str, bytes]) -> tuple[tuple[FileChange, ...], dict[str, str]]:
    """What was restored, and by path why the rest was not."""
    by_path: dict[str, list[FileChange]] = {}
    for change in changes:
        by_path.setdefault(change.path, []).append(change)
    restored, kept = [], {}
    for path, chain in by_path.items():
        try:
            _restore(path, chain, blobs)
        except OSError as error:
            kept[path] = error.strerror or str(error)
        else:
            restored += [FileChange(path, chain[-1].after, chain[0].before)] * (chain[-1].after != chain[0].before)
    return tuple(restored), kept


def _restore(path: str, chain: Sequence[FileChange], blobs: Mapping[str, bytes]) -> None:
    wanted, now, info = chain[0].before, None, None
    if os.path.realpath(path) != path:
        raise OSError(0, "a link has taken its place")
    if os.path.lexists(path):
        with open_regular(path) as file:
            now, info = fingerprint(file.read(4 * MAX_FILE_BYTES)), os.fstat(file.fileno())
    if now == wanted:
        return
    # A change between two of ours would be lost too.
    if now != chain[-1].after or any(first.after != second.before for first, second in pairwise(chain)):
        raise OSError(0, "it was changed in another way since")
    if wanted is None:
        os.unlink(path)
    elif wanted in blobs:
        replace_file(path, blobs[wanted], info)
    else:
        raise OSError(0, "it held a key, so no copy was kept")
