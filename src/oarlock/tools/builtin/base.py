"""What the built-in tools share: typed arguments, paths and the fingerprints of files that the model has seen."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from oarlock.protocol.access import Access
from oarlock.protocol.codec import well_formed
from oarlock.protocol.content import ToolSpec
from oarlock.protocol.errors import ToolError
from oarlock.tools.arguments import convert, invalid, schema_of
from oarlock.tools.contract import Tool, ToolContext, ToolReply
from oarlock.tools.files import MB
from oarlock.tools.threads import Stop, in_stoppable_thread

ABSENT = "absent"
#: Up to this size a file is held in memory whole: it can be edited, and is known by its content.
MAX_FILE_BYTES = 32 * MB


class Arguments(Struct, forbid_unknown_fields=True):
    pass


class FileArguments(Arguments):
    file_path: Annotated[str, Meta(min_length=1, description="Absolute, or relative to the working directory.")]


A = TypeVar("A", bound=Arguments)


class Builtin(Tool, Generic[A]):
    """A tool that is named after its class, and whose `work` runs on a thread."""

    description: ClassVar[str]
    arguments: type[A]
    #: It works on this machine's files.
    local: ClassVar[bool] = True

    def __init__(self, listing: Mapping[str, str] | None = None) -> None:
        """`listing` names and describes what the tool can be used on."""
        lines = (f"- {name}: {' '.join(text.split())[:1500]}" for name, text in (listing or {}).items())
        self.spec = ToolSpec(type(self).__name__, "\n".join([self.description, *lines]), _schema(self.arguments))

    def parse(self, input: dict[str, Any]) -> A:
        # Some models send null for each option that they do not use.
        given = {name: value for name, value in input.items() if value is not None}
        for name, value in given.items():
            if isinstance(value, str) and not value.isascii():
                try:
                    given[name] = value.encode("utf-16", "surrogatepass").decode("utf-16")
                except UnicodeError:
                    raise invalid(f"`{name}` holds half of a surrogate pair, which is not a character") from None
        return convert(given, self.arguments)

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        self.parse(input)
        return super().access(input, ctx)

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        return await in_stoppable_thread(self.work, self.parse(input), ctx)

    def work(self, args: A, ctx: ToolContext, stop: Stop) -> ToolReply:
        raise NotImplementedError


_schema = cache(schema_of)


def resolve(path: str, ctx: ToolContext) -> str:
    """The absolute path, with links resolved. A hidden one is refused."""
    if "\0" in path or len(path) > 4096:
        raise invalid(f"{path!r:.100} is not a path: it holds a NUL or is over 4096 characters long")
    real = os.path.realpath(_absolute(path, ctx))
    # At a loop of links realpath gives up, and leaves the links after it unresolved.
    if os.path.realpath(real) != real:
        raise ToolError(f"{path} leads through a loop of symbolic links.")
    if ctx.hidden(real):
        raise ToolError(f"{path} is off limits to file tools.")
    return real


def file_access(kind: Literal["read", "edit"], path: str, ctx: ToolContext) -> Access:
    return Access(kind, resolve(path, ctx), kind == "read", os.path.normpath(_absolute(path, ctx)))


def _absolute(path: str, ctx: ToolContext) -> str:
    if path.partition("/")[0] == "~" and ctx.env.get("HOME"):
        path = ctx.env["HOME"] + path[1:]
    return os.path.join(ctx.cwd, os.path.expanduser(path))


def shown(path: str, ctx: ToolContext) -> str:
    """A resolved path as the model sees it: relative, if it is inside the working directory."""
    return well_formed(path.removeprefix(os.path.join(os.path.realpath(ctx.cwd), "")))


def state_key(path: str) -> str:
    return "file:" + well_formed(path)


def fingerprint(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()
