"""The Litestar app: its routes, how it reads a body, and its one shape of error."""

import logging
from functools import cache
from types import ModuleType
from typing import Any

import msgspec
from litestar import Litestar, Request, Response, Router, get
from litestar.datastructures import State
from litestar.di import Provide
from litestar.exceptions import HTTPException
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.status_codes import HTTP_413_REQUEST_ENTITY_TOO_LARGE

from oarlock.protocol import errors
from oarlock.protocol.api import MAX_BODY_BYTES, ErrorBody, Problem
from oarlock.protocol.codec import encode
from oarlock.protocol.names import suggestion
from oarlock.runtime.runtime import Runtime
from oarlock.server import agents, browser, inbox, install, openapi, runs, sessions, stored
from oarlock.server.replies import current, problem_of

MAX_DEPTH = 128
MAX_VALUES = 1_000_000
logger = logging.getLogger("oarlock")

#: The first that fits.
_STATUSES = {
    errors.NotFoundError: 404,
    errors.AccessError: 403,
    **dict.fromkeys((errors.MissingCodeError, errors.SecretsKeyError, errors.ConflictError), 409),
    **dict.fromkeys((errors.SessionBusyError, errors.RequestClosedError), 409),
    **dict.fromkeys((errors.ConfigError, errors.HookError), 400),
    errors.OarlockError: 503,
}
#: What a route's function may take that comes from elsewhere: the app, the body or a header.
_NOT_IN_THE_QUERY = {"rt", "request", "data", "header_key", "last"}
_CODES = {404: errors.NotFoundError.code, 405: "method", HTTP_413_REQUEST_ENTITY_TOO_LARGE: "too_large"}


class _Request(Request[Any, Any, Any]):
    async def body(self) -> bytes:
        return await super().body() or b"{}"

    async def json(self) -> Any:
        """Whatever its content type says: the checks of Origin and token keep other sites' forms out."""
        try:
            value = msgspec.json.decode(await self.body())
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise errors.ConfigError(f"The body is not JSON: {error}.") from None
        except RecursionError:
            raise errors.ConfigError(f"The body is nested more than {MAX_DEPTH} levels deep.") from None
        if not isinstance(value, dict):
            raise errors.ConfigError("The body must be a JSON object.")
        level, count = [value], 0
        for _ in range(MAX_DEPTH):
            if (count := count + sum(map(len, level))) > MAX_VALUES:
                raise errors.ConfigError(f"The body holds more than {MAX_VALUES:,} values.")
            parts = (part for item in level for part in (item.values() if isinstance(item, dict) else item))
            if not (level := [part for part in parts if isinstance(part, dict | list)]):  # type: ignore[misc]
                return value
        raise errors.ConfigError(f"The body is nested more than {MAX_DEPTH} levels deep.")


def _failed(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    headers = None
    if isinstance(error, errors.OarlockError):
        status, problem = next(code for kind, code in _STATUSES.items() if isinstance(error, kind)), problem_of(error)
    elif isinstance(error, HTTPException) and error.status_code < 500:
        status, headers = error.status_code, error.headers
        problem = Problem(_CODES.get(status, errors.ConfigError.code), *_cause(request, error))
    else:
        logger.error("%s %s failed", request.scope.get("method"), ascii(request.scope["path"]), exc_info=error)
        status, problem = 500, Problem("internal", "The server failed, and its log says why.")
    return Response(encode(ErrorBody(problem)), status_code=status, media_type="application/json", headers=headers)


def _cause(request: Request[Any, Any, Any], error: HTTPException) -> tuple[str, str | None]:
    if isinstance(error.extra, list) and error.extra:
        field = None if (key := error.extra[0].get("key")) == "data" else key
        return f"{f'{field}: ' if field else ''}{error.extra[0].get('message'):.1000}.", field
    if error.status_code == HTTP_413_REQUEST_ENTITY_TOO_LARGE:
        handler: Any = request.route_handler
        return f"The body is larger than the limit of {handler.resolve_request_max_body_size():,} bytes.", None
    if error.status_code in (404, 405):
        route = f"{request.scope.get('method')} {request.scope['path']:.200}"
        return f"There is no route {route}. /api/openapi.json lists them.", None
    return error.detail, None


async def _before(request: Request[Any, Any, Any]) -> None:
    current.set(request)
    # A misspelt filter must not go unnoticed.
    handler: Any = request.route_handler
    known = handler.parsed_fn_signature.parameters.keys() - _NOT_IN_THE_QUERY - request.path_params.keys()
    for name in request.query_params.keys() - known:
        raise errors.ConfigError(f"There is no parameter {name!r:.100}. {suggestion(name, sorted(known))}")


def application(runtime: Runtime, documentation: OpenAPIConfig | None = None) -> Litestar:
    async def started() -> Runtime:
        await runtime.start()  # An app that is mounted gets no lifespan events.
        return runtime

    @cache
    def document() -> dict[str, Any]:
        # From an app of its own: the one that is served must not have Litestar's pages, which load foreign scripts.
        return openapi.document(application(runtime, openapi.config()))

    @get("/openapi.json", include_in_schema=False)
    async def get_document(request: Request[Any, Any, Any]) -> dict[str, Any]:
        return document() | {"servers": [{"url": request.scope.get("prefix") or "/"}]}

    routers = map(_router, (agents, runs, sessions, inbox, stored, install, browser))
    return Litestar(
        [Router("/api", route_handlers=[*routers, get_document])],
        dependencies={"rt": Provide(started)},
        state=State({"tickets": {}}),
        request_class=_Request,
        request_max_body_size=MAX_BODY_BYTES,
        before_request=_before,
        exception_handlers={Exception: _failed},
        logging_config=None,
        openapi_config=documentation,
    )


def _router(module: ModuleType) -> Router:
    handlers = [item for item in vars(module).values() if isinstance(item, HTTPRouteHandler)]
    return Router("/", route_handlers=handlers, tags=[module.__name__.rpartition(".")[2]])
