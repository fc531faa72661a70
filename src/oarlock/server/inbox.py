"""The routes for the requests that wait for a person."""

from typing import Annotated

from litestar import get, post
from litestar.params import FromPath, JSONBody, QueryParameter

from oarlock.protocol.answers import Said
from oarlock.protocol.api import Answering, Handle, Page, Response
from oarlock.protocol.errors import ConfigError, NotFoundError
from oarlock.protocol.events import Result
from oarlock.protocol.requests import Answer, Request
from oarlock.runtime.runtime import Runtime
from oarlock.server.replies import PAGE, After, Limit, MayStream, Rt, options_of, page, reply


@get("/runs/pending")
async def list_pending(
    rt: Rt,
    session_id: Annotated[str | None, QueryParameter(description="Only this session's, and its children's.")] = None,
    limit: Limit = PAGE,
    after: After = None,
) -> Page[Request]:
    """The open requests, oldest first."""
    return page(await rt.pending(session_id, limit=limit + 1, after=after), limit, lambda request: request.id)


@get("/requests/{id:str}")
async def get_request(rt: Rt, id: FromPath[str]) -> Request:
    """A request, open or not."""
    return await rt.request(id)


@post("/requests/{id:str}/answer", status_code=200, operation_class=MayStream)
async def answer_request(rt: Rt, id: FromPath[str], data: JSONBody[Answering]) -> Handle | Result:
    """Answer a request. By default this returns once the answer is stored, and the run goes on."""
    return await _answer(rt, await rt.request(id), data)


@post("/runs/{id:str}/pending/{request_id:str}", status_code=200, operation_class=MayStream)
async def answer_pending(
    rt: Rt, id: FromPath[str], request_id: FromPath[str], data: JSONBody[Answering]
) -> Handle | Result:
    """Answer a request, by the `run_id` and the `id` of an item of the pending list."""
    request = await rt.request(request_id)
    if all(run.id != request.run_id for run in await rt.runs.tree(id)):
        raise NotFoundError(f"Request {request.id} belongs to run {request.run_id}, not to {id}.")
    return await _answer(rt, request, data)


async def _answer(rt: Runtime, request: Request, data: Answering) -> Result:
    run = await rt.answer(request.id, _said(request, data.response), **options_of(data.options))
    return await reply(rt, run, data.mode, accepted=200)


def _said(request: Request, response: Response) -> Said:
    if response.decision and response.answer is None:
        return Answer(response.decision, response.text, response.choices)
    if response.answer is None or response != Response(answer=response.answer):
        raise ConfigError("Give `answer` alone, or a `decision` with its `text` or `choices`.")
    match response.answer:
        case [str(one)] if request.kind != "question":
            return one
    return response.answer
