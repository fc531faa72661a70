"""An agent inside your web app: it streams, and a refund waits for a person, across restarts too.

pip install starlette, and then: uvicorn web_app:app
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from oarlock import NotFoundError, OarlockError, Run, Runtime, ToolContext, encode_event, tool

rt = Runtime(store="sqlite:///shop.db", timers=True)


@rt.tools.register  # So that this runtime can continue a run that an earlier process began.
@tool(needs_approval=True)
def refund(order: int, ctx: ToolContext) -> str:
    """Refund one of the customer's orders."""
    return f"Order {order} of {ctx.metadata['user']} is refunded."


def user_of(request: Request) -> str:
    return request.headers.get("x-user", "guest")  # In your app, from its login.


def streamed(run: Run) -> Response:
    """The other events are not for a customer: they hold the system prompt and the server's paths."""
    shown = (event async for event in run.events() if event.type in ("text_delta", "step_retried", "result"))
    return StreamingResponse(encode_event(event) + b"\n" async for event in shown)


async def chat(request: Request) -> Response:
    if id := request.query_params.get("session"):
        if (await rt.sessions.get(id)).metadata.get("user") != user_of(request):
            raise NotFoundError
        session = await rt.open(resume=id)
    else:
        session = await rt.open(system_prompt="Help a customer.", tools=["refund"], metadata={"user": user_of(request)})
    return streamed(await session.send((await request.body()).decode()))


async def approvals(request: Request) -> Response:
    """This route and the next are for staff."""
    return JSONResponse([{"id": r.id, "question": r.question, **r.metadata} for r in await rt.pending()])


async def approve(request: Request) -> Response:
    return streamed(await rt.answer(request.path_params["id"], "allow"))


async def refused(request: Request, error: Exception) -> Response:
    code = error.code if isinstance(error, OarlockError) else "error"
    return JSONResponse({"error": code}, 404 if code == "not_found" else 400)


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    async with rt:
        yield


routes = [
    Route("/chat", chat, methods=["POST"]),
    Route("/approvals", approvals),
    Route("/approvals/{id}", approve, methods=["POST"]),
]
app = Starlette(routes=routes, lifespan=lifespan, exception_handlers={OarlockError: refused})
