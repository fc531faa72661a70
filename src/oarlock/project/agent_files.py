"""An agent as people write it, in a file or a dict, made a spec; and a spec as a file."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect as types

from oarlock.project import documents, yaml_text
from oarlock.project.yaml_text import Plain
from oarlock.protocol.codec import encode
from oarlock.protocol.errors import ConfigError, SpecError
from oarlock.protocol.names import suggestion
from oarlock.protocol.spec import AgentSpec, Sandbox

FORMATS = ("yaml", "json", "md")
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


def read(files: Iterable[str | os.PathLike[str]]) -> dict[str, str]:
    texts = {}
    for file in map(str, files):
        try:
            texts[file] = documents.read_text(Path(os.path.expanduser(file)))
        except ValueError as error:
            raise SpecError(f"Cannot read it: {error}.", source=file) from None
    return texts


def parsed(name: str, text: str) -> dict[str, Any]:
    path, text = Path(name), re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    try:
        if len(text) > documents.MAX_BYTES:
            raise ValueError(f"it is over the limit of {documents.MAX_BYTES:,} bytes")
        suffix = path.suffix.lower()
        if suffix == ".json":
            fields = documents.json_object(text)
        elif suffix in (".yaml", ".yml"):
            fields = yaml_text.parsed(text)
        elif suffix in (".md", ".markdown"):
            head, body = documents.split_front_matter(text)
            if isinstance(fields := yaml_text.parsed(head), dict) and body:
                if fields.get("system_prompt") or fields.get("graph"):
                    raise ValueError("the text after the front matter is the system prompt, which has no place here")
                fields["system_prompt"] = body
        else:
            raise ValueError("its name must end in .yaml, .yml, .json or .md")
        if not isinstance(fields, dict) or not fields:
            raise ValueError("it must hold `field: value` lines" if fields else "it is empty")
    except ValueError as error:
        raise SpecError(f"Cannot read it: {error}.", source=name) from None
    return fields | {"name": fields.get("name") or path.stem}


def to_spec(given: AgentSpec | Mapping[str, Any]) -> AgentSpec:
    """Raises SpecError. An empty value is the same as none. A struct's constructor checks no types, so this does."""
    spec: AgentSpec = _read(given, _type(), "", 0)
    if len(data := encode(spec)) > documents.MAX_BYTES:
        raise SpecError(f"The agent takes {len(data):,} bytes; the limit is {documents.MAX_BYTES:,}.")
    return msgspec.structs.replace(msgspec.json.decode(data, type=AgentSpec), version=None)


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


def to_fields(value: Any) -> Any:
    """Plain data, without what is at its default."""
    if isinstance(value, dict):
        return {key: to_fields(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_fields, value))
    if not isinstance(value, msgspec.Struct):
        return value
    fields = {}
    for field in msgspec.structs.fields(value):
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        own = getattr(value, field.name)
        if own != default and field.name != "version" and (field.name, own) != ("runner", "graph"):
            fields[field.encode_name] = to_fields(own)
    return fields


def written(spec: AgentSpec, format: str) -> str:
    fields = to_fields(spec)
    if format not in FORMATS:
        raise ConfigError(f"Unknown format {format!r}. {suggestion(str(format), FORMATS)}")
    if format == "json":
        return json.dumps(fields, indent=2, ensure_ascii=False) + "\n"
    if format == "yaml":
        return yaml_text.dumped(fields)
    # Reading trims the text after the front matter, and changes its line ends.
    prompt = spec.system_prompt or ""
    body = (
        fields.pop("system_prompt") if prompt and prompt == prompt.strip() and not re.search("[\r\0]", prompt) else ""
    )
    return f"---\n{yaml_text.dumped(fields)}---\n\n{body}".rstrip("\n") + "\n"
