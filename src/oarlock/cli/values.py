"""Values that need no check. Typer checks each with pydantic, whose import is a third of a short command's time."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

import typer

_TEXTS, _LISTS, _NUMBERS = (str, str | None), (list[str], list[str] | None), (int, int | None)


def spare_checks(command: Any) -> None:
    kinds = get_type_hints(command.callback) if command.callback else {}
    for flag in command.get_params(typer.Context(command)):
        flag.process_value = partial(_value, flag, kinds.get(flag.name), flag.process_value)


def _value(flag: Any, kind: Any, checked: Callable[[Any, Any], Any], ctx: Any, value: Any) -> Any:
    """Whatever might be refused goes to Typer, which words the error."""
    if kind in _LISTS and (value or not flag.required):
        return list(value or ())
    if (value is None and not flag.required) or (kind in _TEXTS and isinstance(value, str)):
        return value
    if kind in _NUMBERS and flag.min is flag.max is None and re.fullmatch("[0-9]{1,18}", str(value)):
        return int(value)
    return checked(ctx, value)
