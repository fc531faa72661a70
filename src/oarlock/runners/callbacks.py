"""Calling the user's functions, and putting their exceptions into words."""

import inspect
from collections.abc import Callable
from typing import Any

from oarlock.protocol.errors import OarlockError
from oarlock.tools.threads import in_thread


async def call_back(function: Callable[..., Any], *args: Any) -> Any:
    """Call a sync or async function. A sync one runs on a thread, so it may block."""
    value = function(*args) if inspect.iscoroutinefunction(function) else await in_thread(function, *args)
    return await value if inspect.isawaitable(value) else value


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, OarlockError) else f"{type(error).__name__}: {error}".removesuffix(": ")


def name_of(function: Any) -> str:
    """What the log calls it."""
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))
