"""The routes that only the page needs: signing in from a link, and Markdown. They are not part of the promised API."""

import secrets
import time
from typing import Any

from litestar import Request, post
from litestar.params import JSONBody

from oarlock.protocol.api import MAX_MARKDOWN_CHARS, Page, Texts, Ticket, Token
from oarlock.protocol.errors import AccessError, ConfigError
from oarlock.server.markdown import rendered
from oarlock.tools.threads import in_thread

TICKET_SECONDS = 300
MAX_TICKETS = 100


@post("/tickets")
async def create_ticket(request: Request[Any, Any, Any]) -> Ticket:
    """A stand-in for your token that is good once, for five minutes. Unlike the token, it may go in a link."""
    tickets: dict[str, tuple[str, float]] = request.app.state.tickets
    if len(tickets) >= MAX_TICKETS:
        del tickets[next(iter(tickets))]
    ticket, token = secrets.token_hex(24), request.headers.get("authorization", "").partition(" ")[2].strip()
    tickets[ticket] = token, time.time() + TICKET_SECONDS
    return Ticket(ticket=ticket)


@post("/sign-in", status_code=200, request_max_body_size=1000)
async def sign_in(request: Request[Any, Any, Any], data: JSONBody[Ticket]) -> Token:
    """Trade a ticket for the token. It needs none."""
    token, good_until = request.app.state.tickets.pop(data.ticket, ("", 0))
    if good_until < time.time():
        raise AccessError("That link has been used, or is too old. Run `oarlock open` for a new one.")
    return Token(token)


@post("/markdown", status_code=200)
async def render_markdown(data: JSONBody[Texts]) -> Page[str]:
    """Each text as HTML that is safe to show: no raw HTML, no images, and only links to http, https and mailto."""
    if (size := sum(map(len, data.texts))) > MAX_MARKDOWN_CHARS:
        raise ConfigError(f"The texts have {size:,} characters; the limit is {MAX_MARKDOWN_CHARS:,}.")
    return Page(await in_thread(lambda: list(map(rendered, data.texts))))
