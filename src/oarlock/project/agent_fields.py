"""An agent's fields, as loosely as people write them, given the spec's types. Each error names its field."""

import json
import math
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect as types

from oarlock.project import documents
from oarlock.project.yaml_text import Plain
from oarlock.protocol.errors import SpecError
from oarlock.protocol.names import suggestion
from oarlock.protocol.spec import AgentSpec, Sandbox

#: What other programs' files call these.
_OTHER_NAMES = {"prompt": "system_prompt", "instructions": "system_prompt", "output_type": "output_schema"}
_PROSE = ("prompt", "description", "input", "question", "person", "command", "output", "condition")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_WANTED: dict[type, str] = {
    types.StrType: "text",
    types.IntType: "a whole number",
    types.FloatType: "a number",
    types.BoolType: "true or false",
    types.VarTupleType: "a list",
    types.DictType: "`name: value` pairs",
    types.StructType: "`field: value` pairs",
}


def typed_spec(given: AgentSpec | Mapping[str, Any]) -> AgentSpec:
    spec: AgentSpec = _read(given, _type(), "", 0)
    return spec


@cache
def _type() -> types.Type:
    return types.type_info(AgentSpec)


def _choices(kind: types.Type) -> list[Any]:
    if isinstance(kind, types.Metadata):
        return _choices(kind.type)
    if isinstance(kind, types.UnionType):
        return [choice for part in kind.types for choice in _choices(part)]
    return [] if isinstance(kind, types.NoneType) else [kind]


def _read(value: Any, kind: types.Type, field: str, depth: int) -> Any:
    choices = _choices(kind)
    if isinstance(value, msgspec.Struct):
        value = dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
    for choice in choices:
        if (found := _as(value, choice, field, depth)) is not None:
            return found
    if isinstance(choices[0], types.LiteralType):
        raise SpecError(
            f"It cannot be {str(value)!r:.100}. {suggestion(str(value), map(str, choices[0].values))}", field
        )
    shown = f"{str(value)!r:.60}" if isinstance(value, str | int | float) else "that"
    raise SpecError(f"Give {' or '.join(_WANTED[type(choice)] for choice in choices)}, not {shown}.", field)


def _as(value: Any, kind: Any, field: str, depth: int) -> Any:
    """None if it is not of this kind."""
    match kind:
        case types.StructType() if kind.cls is Sandbox and _as(value, types.BoolType(), field, depth):
            return Sandbox()
        case types.StructType() if isinstance(value, Mapping):
            return _struct(value, kind, field, depth)
        case types.DictType() if isinstance(value, Mapping):
            if isinstance(kind.value_type, types.AnyType):
                return _data(value, field, depth)
            return {str(key): _entry(part, kind.value_type, f"{field}.{key}", depth) for key, part in value.items()}
        case types.VarTupleType() if isinstance(value, str) and isinstance(kind.item_type, types.StrType):
            if field.endswith(".args") and len(value.split()) > 1:
                raise SpecError("Give each argument as an item of a list.", field)
            return (str(value),) if field.endswith(".args") else documents.comma_separated(value)
        case types.VarTupleType() if isinstance(value, list | tuple):
            items = [item for item in value if not _is_empty(item) or (field.endswith(".args") and item == "")]
            _within(len(items), kind.min_length, kind.max_length, field, "The number of items")
            return tuple(_read(item, kind.item_type, f"{field}[{i}]", depth + 1) for i, item in enumerate(items))
        case types.LiteralType() if isinstance(value, str) and value.strip() in kind.values:
            return value.strip()
        case types.StrType() if isinstance(value, str):
            if isinstance(value, Plain) and value.cut and field.endswith(_PROSE):
                raise SpecError("YAML takes the rest of its line, from the #, for a comment. Put it in quotes.", field)
            return str(value)
        case types.BoolType():
            return _BOOLEANS.get(str(value).lower()) if isinstance(value, bool | str) else None
        case types.IntType() | types.FloatType():
            number = Plain(value.strip()).typed() if isinstance(value, str) else value
            number = int(number) if type(number) is float and number.is_integer() else number
            if type(number) is int or (type(number) is float and isinstance(kind, types.FloatType)):
                _within(number, kind.ge, kind.le or 1 << 62, field, "It", kind.gt)
                return number
    return None


def _entry(value: Any, kind: types.Type, field: str, depth: int) -> Any:
    """A variable may well be empty, or a number."""
    value = None if isinstance(value, Plain) and _is_empty(value) else value
    if isinstance(kind, types.StrType) and (value is None or type(value) in (int, float, bool)):
        return "" if value is None else json.dumps(value)
    return _read(value, kind, field, depth + 1)


def _within(number: float, least: float | None, most: float | None, field: str, what: str, above: Any = None) -> None:
    if least is not None and not number >= least:
        raise SpecError(f"{what} must be {least:,} or more.", field)
    if above is not None and not number > above:
        raise SpecError(f"{what} must be above {above:g}.", field)
    if most is not None and not number <= most:
        raise SpecError(f"{what} must be {most:,.0f} at most.", field)


def _struct(given: Mapping[Any, Any], kind: types.StructType, at: str, depth: int) -> Any:
    known, values = {field.encode_name: field for field in kind.fields}, {}
    for key, value in given.items():
        where = f"{at}.{key}".removeprefix(".")
        if key not in known:
            other = _OTHER_NAMES.get(key, re.sub("(?<=[a-z])[A-Z]", lambda found: f"_{found[0]}", str(key)))
            unseen = next((f" Its name holds U+{ord(c):04X}." for c in str(key) if not c.isprintable()), "")
            raise SpecError(f"There is no such field.{unseen} {suggestion(other, known)}", where)
        if key in ("tools", "allowed_tools") and isinstance(value, Plain) and not value:
            raise SpecError("It is empty. Write [] for no tools, or take the line out for all.", where)
        off = key == "sandbox" and _as(value, types.BoolType(), where, depth) is False
        # An empty system prompt in quotes means none at all, and not the default one.
        blank = _is_empty(value) and not (key == "system_prompt" and type(value) is str)
        if not (blank or off or key == "version"):
            values[known[key].name] = _read(value, known[key].type, where, depth + 1)
    for field in kind.fields:
        if field.required and field.name not in values:
            raise SpecError("It is missing.", f"{at}.{field.encode_name}".removeprefix("."))
    return kind.cls(**values)


def _is_empty(value: Any) -> bool:
    if isinstance(value, Plain):
        return value.typed() is None
    return value is None or (isinstance(value, str) and not value.strip())


def _data(value: Any, field: str, depth: int) -> Any:
    if depth > documents.MAX_DEPTH:
        raise SpecError(f"It is nested more than {documents.MAX_DEPTH} levels deep.", field)
    if isinstance(value, Mapping):
        # In a schema, `type: null` names the type.
        return {str(k): "null" if (k, v) == ("type", "null") else _data(v, field, depth + 1) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_data(item, field, depth + 1) for item in value]
    if not isinstance(value, str | int | float | None) or (isinstance(value, float) and not math.isfinite(value)):
        raise SpecError(f"{value!r:.60} is not JSON data.", field)
    return value.typed() if isinstance(value, Plain) else value
