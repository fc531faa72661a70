"""What a tool call would touch: tools describe it, and permissions judge it."""

from typing import Literal

from msgspec import Struct


class Access(Struct, frozen=True):
    """`target` is an absolute path with links resolved for `read` and `edit`, and the shell line for `execute`.

    `custom` is a tool of the caller's; `guarded` is one that is marked `needs_approval`.
    """

    kind: Literal["read", "edit", "execute", "custom", "guarded"]
    target: str | None = None
    read_only: bool = False
