"""What the routes share: pages, options, downloads, and the three ways to answer with a run."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, cast
from urllib.parse import quote

from litestar import Request, Response
from litestar.di import NamedDependency
from litestar.openapi import ResponseSpec
from litestar.openapi.spec import OpenAPIMediaType, Operation, RequestBody, Schema
from litestar.openapi.spec.enums import OpenAPIType
from litestar.params import HeaderParameter, QueryParameter, SkipValidation
from msgspec.structs import asdict

from oarlock.protocol.api import MAX_PAGE, AgentRun, Handle, Input, Mode, Page, Problem, RunOptions
from oarlock.protocol.errors import ConfigError, OarlockError, UnavailableError
from oarlock.protocol.events import Result
from oarlock.runtime.run import Run
from oarlock.runtime.runtime import Runtime
from oarlock.server import sse
from oarlock.tools.contract import Attachment

T = TypeVar("T")

Rt = NamedDependency[SkipValidation[Runtime]]
Limit = Annotated[int, QueryParameter(ge=1, le=MAX_PAGE, description="The most items in the reply.")]
After = Annotated[str | None, QueryParameter(description="`next` of the page before.")]
Offset = Annotated[int, QueryParameter(ge=0, lt=1 << 53, description="`next` of the page before.")]
IfVersion = Annotated[int | None, QueryParameter(ge=0, lt=1 << 53, description="Only if it is at this version.")]
Key = Annotated[str | None, HeaderParameter(name="Idempotency-Key", description="A repeat gets the run of the first.")]
PAGE = 100
current: ContextVar[Request[Any, Any, Any]] = ContextVar("request")
BYTES = "application/octet-stream"


def page(found: list[T], limit: int, key: Callable[[T], str]) -> Page[T]:
    """`found` is what the runtime gave for a limit of one more."""
    return Page(found[:limit], key(found[limit - 1]) if len(found) > limit else None)


def page_of(items: Sequence[T], limit: int, after: str | None, key: Callable[[T], str]) -> Page[T]:
    """For a list that the runtime gives whole, in the order of its keys."""
    return page([item for item in items if after is None or key(item) > after], limit, key)


def numbered(items: Sequence[T], limit: int, after: int) -> Page[T]:
    """For one whose order is that of no key."""
    return Page(list(items[after : after + limit]), str(after + limit) if len(items) > after + limit else None)


def problem_of(error: OarlockError) -> Problem:
    return Problem(error.code, str(error), getattr(error, "field", None) or None)


def option_of(field: str) -> str:
    return "output_type" if field == "output_schema" else field


def options_of(given: RunOptions | None) -> dict[str, Any]:
    return {option_of(name): value for name, value in asdict(given or RunOptions()).items() if value is not None}


async def attachments_of(rt: Runtime, body: Input) -> list[Attachment]:
    """Never a path: a request cannot name a file of the server's."""
    return [await rt.files.read(a) if isinstance(a, str) else Attachment(a.name, "", a.data) for a in body.attachments]


def download(name: str, data: bytes) -> Response[bytes]:
    """Of a type that no browser shows, whatever it holds."""
    name = re.sub(r"[/\\\x00-\x1f]", "_", name)
    plain = re.sub(r"[^A-Za-z0-9._ -]", "_", name)
    disposition = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
    return Response(data, media_type=BYTES, headers={"content-disposition": disposition})


def refuse_key() -> None:
    if "idempotency-key" in current.get().headers:
        raise ConfigError("This route takes no Idempotency-Key: each request to it starts a run.")


async def raw_body(request: Request[Any, Any, Any]) -> bytes:
    if request.content_type[0].startswith("multipart/"):
        raise ConfigError("Send the file itself as the body, and not a form: curl --data-binary @FILE.")
    return b"".join([chunk async for chunk in request.stream()])


@dataclass
class TakesBytes(Operation):
    def __post_init__(self) -> None:
        self.request_body = RequestBody({BYTES: OpenAPIMediaType(Schema(type=OpenAPIType.STRING))}, required=True)


def _may_be(media_type: str) -> type[Operation]:
    @dataclass
    class Documented(Operation):
        def __post_init__(self) -> None:
            ok: Any = (self.responses or {})["200"]
            ok.content[media_type] = OpenAPIMediaType(Schema(type=OpenAPIType.STRING))

    return Documented


MayStream, MayBeMarkdown = _may_be(sse.MEDIA_TYPE), _may_be("text/markdown")


#: For the decorator of a route that calls `reply`.
RUNS: dict[str, Any] = {
    "status_code": 200,
    "responses": {202: ResponseSpec(Handle, generate_examples=False, description="With mode `background`.")},
    "operation_class": MayStream,
}


async def reply(rt: Runtime, run: Run, mode: Mode, accepted: int = 202) -> Result:
    """Typed as what a route documents for status 200. Whichever it is, the run goes on if the client leaves."""
    return cast(Result, await _response(rt, run, mode, accepted))


async def run_in_new_session(
    rt: Runtime, agent: str | dict[str, Any], data: AgentRun, header_key: str | None
) -> Result:
    files, key = await attachments_of(rt, data), header_key or data.idempotency_key
    run = await rt.send(agent, data.input, attachments=files, idempotency_key=key, **options_of(data.options))
    return await reply(rt, run, data.mode)


async def _response(rt: Runtime, run: Run, mode: Mode, accepted: int) -> Response[Any]:
    if mode == "background" or run.blocked:
        handle = Handle(run.id, run.session_id, run.after, problem_of(run.blocked) if run.blocked else None)
        return Response(handle, status_code=accepted)
    headers = {"x-oarlock-run": run.id, "x-oarlock-session": run.session_id}
    if mode == "stream":
        return sse.stream(rt, run.events(), headers)
    # The body has been read, so all that can still be received is word that the client has gone.
    waiting, gone = asyncio.create_task(outcome(run.result)), asyncio.ensure_future(current.get().receive())
    try:
        while not (waiting.done() or gone.done() or rt.stopped):
            await asyncio.wait([waiting, gone], timeout=sse.TICK, return_when=asyncio.FIRST_COMPLETED)
        if not waiting.done() or isinstance(waiting.exception(), UnavailableError):
            raise UnavailableError(
                f"The server has stopped before the end of {run.id}. Attach to it once that is back."
            )
        return Response(waiting.result(), headers=headers)
    finally:
        waiting.cancel()
        gone.cancel()


async def outcome(result: Callable[[], Awaitable[Result]]) -> Result:
    """A run that failed is still an answer to the request."""
    try:
        return await result()
    except OarlockError as error:
        if error.result is None:
            raise
        return error.result
