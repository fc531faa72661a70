"""What a tool call would touch: tools describe it, and permissions judge it."""

from typing import Literal

from msgspec import Struct


class Access(Struct, frozen=True):
    """`target` is an absolute path with links resolved for `read` and `edit`, the shell line for `execute`, the URL
    for `fetch`, and otherwise the name of what is used, if rules can tell one from another.

    `custom` runs unless a rule objects; `guarded` asks unless a rule allows it.
    """

    kind: Literal["read", "edit", "execute", "fetch", "custom", "guarded"]
    target: str | None = None
    read_only: bool = False
    #: For a file, the absolute path as it was asked for, links and all. For a shell line, the folder it starts in.
    place: str | None = None
    #: The other files, where one call is about several.
    also: tuple["Access", ...] = ()
