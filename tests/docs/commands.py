"""The command line as plain data, read from the Typer app: for its reference and for its snapshot."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_args, get_origin

import typer
from typer.main import get_command

from oarlock.cli import app

_TYPES = {str: "text", int: "integer", float: "number", bool: "switch"}


@dataclass(frozen=True)
class Parameter:
    #: A flag's spellings, or an argument's placeholder.
    names: tuple[str, ...]
    opposites: tuple[str, ...]
    placeholder: str
    type: str
    choices: tuple[str, ...]
    many: bool
    required: bool
    #: As JSON; empty if it has none.
    default: str
    help: str


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    is_group: bool
    arguments: tuple[Parameter, ...]
    flags: tuple[Parameter, ...]


@cache
def tree() -> dict[str, Any]:
    """Typer's own commands and groups, by the words that call them."""
    found, todo = {}, [("oarlock", get_command(app))]
    while todo:
        name, command = todo.pop()
        found[name] = command
        if hasattr(command, "list_commands"):
            context = typer.Context(command)
            todo += [(f"{name} {word}", command.get_command(context, word)) for word in command.list_commands(context)]
    return dict(sorted(found.items()))


def commands() -> list[Command]:
    return [_command(name, command) for name, command in tree().items() if not command.hidden]


def _command(name: str, command: Any) -> Command:
    shown = [parameter for parameter in command.params if not parameter.hidden]
    arguments, flags = (
        tuple(_parameter(parameter) for parameter in shown if parameter.param_type_name == kind)
        for kind in ("argument", "option")
    )
    return Command(name, " ".join((command.help or "").split()), hasattr(command, "list_commands"), arguments, flags)


def _parameter(given: Any) -> Parameter:
    annotation = given.type_descriptor.annotation
    if many := get_origin(annotation) is list:
        (annotation,) = get_args(annotation)
    choices = get_args(annotation) if get_origin(annotation) is Literal else ()
    bounds = [f" {word} {bound}" for word, bound in (("from", given.min), ("to", given.max)) if bound is not None]
    is_flag = given.param_type_name == "option"
    # A switch that has no opposite is off unless it is given, which needs no saying.
    unsaid = given.default in (None, "") or (given.default is False and not given.secondary_opts)
    return Parameter(
        names=tuple(given.opts) if is_flag else ((given.metavar or given.name.upper()).strip("[]."),),
        opposites=tuple(given.secondary_opts),
        placeholder=(given.metavar or "") if is_flag else "",
        type=("choice" if choices else _TYPES[annotation]) + "".join(bounds),
        choices=choices,
        many=many,
        required=given.required,
        default="" if unsaid else json.dumps(given.default),
        help=given.help or "",
    )
