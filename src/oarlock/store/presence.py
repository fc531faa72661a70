"""Telling a live owner from a dead one, by a file lock that the OS drops when its process dies."""

import fcntl
import os
from pathlib import Path


class Presence:
    """One lock for all the sessions that a store object owns. With no folder, there is no other process."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._fd: int | None = None
        self.id = os.urandom(8).hex()

    def announce(self) -> None:
        if self._folder and self._fd is None:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._fd = os.open(self._folder / self.id, os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._fd, fcntl.LOCK_EX)

    def withdraw(self) -> None:
        if self._folder and self._fd is not None:
            (self._folder / self.id).unlink(missing_ok=True)
            self.disown()

    def disown(self) -> None:
        """Close our copy of the lock. A forked child does this, or it would keep its dead parent looking alive."""
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def alive(self, other: str) -> bool:
        if self._folder is None:
            return False
        try:
            with open(self._folder / other, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False
