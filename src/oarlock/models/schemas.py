"""Schemas of tools and of output, in the forms that providers take. The original is checked on our side."""

import re
from typing import Any

from oarlock.models.calls import wire_name
from oarlock.protocol.codec import encode
from oarlock.protocol.content import ToolSpec

CLAUDE_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
NOT_AT_THE_TOP = ("allOf", "anyOf", "oneOf", "not", "enum")
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions"}
_NESTED = {"items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf", "not"}
_KEPT = {"type", "description", "enum", "const", "required"}


class _Unfit(Exception):
    pass


def declared(tool: ToolSpec, model: str, schema_key: str = "parameters") -> dict[str, Any]:
    """One tool that a provider dislikes fails the whole request, so what it would refuse goes in the description."""
    schema = _portable(tool.input_schema)
    told = {key: schema.pop(key) for key in NOT_AT_THE_TOP if key in schema}
    properties = schema["properties"] = schema.get("properties") or {}
    if "claude" in model and (odd := [name for name in properties if not CLAUDE_PROPERTY.fullmatch(name)]):
        told["properties"] = {name: properties.pop(name) for name in odd}
        required = schema.get("required", ())
        told["required"] = [name for name in required if name in odd]
        schema |= {"required": [name for name in required if name not in odd], "additionalProperties": True}
    more = f"\n\nIts arguments must also fit this JSON Schema: {encode(told).decode()}" if told else ""
    return {"name": wire_name(tool.name), "description": tool.description + more, schema_key: schema}


def _portable(node: Any) -> Any:
    """A copy in draft 2020-12, which Anthropic insists on, with `items` in every array, which OpenAI does."""
    if not isinstance(node, dict):
        return [_portable(part) for part in node] if isinstance(node, list) else node
    copy = dict(node)
    for key, value in node.items():
        if key in _BY_NAME and isinstance(value, dict):
            copy[key] = {name: _portable(part) for name, part in value.items()}
        elif key in _NESTED:
            copy[key] = _portable(value)
        elif key in ("exclusiveMinimum", "exclusiveMaximum") and isinstance(value, bool):
            del copy[key]
            if value and (bound := key.removeprefix("exclusive").lower()) in copy:
                copy[key] = copy.pop(bound)
    if isinstance(copy.get("items"), list):
        copy["prefixItems"] = copy.pop("items")
    if "array" in str(copy.get("type")):
        copy.setdefault("items", {})
    return copy


def enforceable(schema: dict[str, Any]) -> tuple[dict[str, Any], bool] | None:
    """The schema, and whether all its properties are required. None if cutting it down would refuse good answers."""
    all_required = True

    def cut(node: Any) -> dict[str, Any]:
        nonlocal all_required
        if not isinstance(node, dict) or node.keys() & {"allOf", "prefixItems", "patternProperties"}:
            raise _Unfit
        if "$ref" in node:
            return {"$ref": node["$ref"]}  # OpenAI refuses anything beside it.
        kept = {key: value for key, value in node.items() if key in _KEPT}
        for key in node.keys() & {"properties", "$defs", "definitions"}:
            kept[key] = {name: cut(part) for name, part in node[key].items()}
        if branches := node.get("anyOf") or node.get("oneOf"):
            kept["anyOf"] = list(map(cut, branches))
        kinds = node.get("type", ())
        if "array" in kinds:
            kept["items"] = cut(node.get("items"))
        if "object" in kinds:
            named, required = node.get("properties", {}).keys(), set(node.get("required", ()))
            if not named or required - named or node.get("additionalProperties", False) is not False:
                raise _Unfit
            kept["additionalProperties"] = False
            all_required &= required == named
        if not kept.keys() & {"type", "enum", "const", "anyOf"}:
            raise _Unfit
        return dict(sorted(kept.items()))

    try:
        return (cut(schema), all_required) if schema.get("type") == "object" and "$ref" not in schema else None
    except _Unfit:
        return None
