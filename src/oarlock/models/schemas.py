"""An output schema, cut down to what providers can enforce. The whole of it is checked on our side."""

from typing import Any

_KEPT = {"type", "description", "enum", "const", "required", "$ref"}


class _Unfit(Exception):
    pass


def enforceable(schema: dict[str, Any]) -> tuple[dict[str, Any], bool] | None:
    """The schema, and whether all its properties are required. None if cutting it down would refuse good answers."""
    all_required = True

    def cut(node: Any) -> dict[str, Any]:
        nonlocal all_required
        if not isinstance(node, dict) or node.keys() & {"allOf", "prefixItems", "patternProperties"}:
            raise _Unfit
        kept = {key: value for key, value in node.items() if key in _KEPT}
        for key in node.keys() & {"properties", "$defs", "definitions"}:
            kept[key] = {name: cut(part) for name, part in node[key].items()}
        if branches := node.get("anyOf") or node.get("oneOf"):
            kept["anyOf"] = list(map(cut, branches))
        kinds = node.get("type", ())
        if "array" in kinds:
            kept["items"] = cut(node.get("items"))
        if "object" in kinds:
            if not node.get("properties") or node.get("additionalProperties"):
                raise _Unfit
            kept["additionalProperties"] = False
            all_required &= set(node.get("required", ())) == node["properties"].keys()
        if not kept.keys() & {"type", "enum", "const", "$ref", "anyOf"}:
            raise _Unfit
        return dict(sorted(kept.items()))

    try:
        return (cut(schema), all_required) if schema.get("type") == "object" else None
    except _Unfit:
        return None
