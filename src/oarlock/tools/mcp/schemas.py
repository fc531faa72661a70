"""An MCP tool's input schema, in a form that every provider takes."""

from typing import Any

from oarlock.tools.arguments import hoisted

_COMBINATORS = ("oneOf", "anyOf", "allOf")


def flattened(given: dict[str, Any]) -> dict[str, Any]:
    """Providers refuse a combinator at the top. One object with all the properties says less; the server checks."""
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    validator_for(given, Draft202012Validator).check_schema(given)
    given = hoisted(given)
    schema = {key: value for key, value in given.items() if key not in (*_COMBINATORS, "not", "enum")}
    properties = dict(schema.get("properties", {}))
    shapes = []
    for key in _COMBINATORS:
        for branch in given.get(key, ()):
            if ref := branch.get("$ref"):
                branch = given[ref.split("/")[1]][ref.split("/")[2]]
            for name, shape in branch.get("properties", {}).items():
                properties[name] = (
                    shape if properties.get(name, shape) == shape else {"anyOf": [properties[name], shape]}
                )
            if key == "allOf":
                schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *branch.get("required", ())]))
            elif branch.get("required"):
                shapes.append(" and ".join(branch["required"]))
    if shapes:
        schema["description"] = f"{schema.get('description', '')} Give {', or '.join(shapes)}.".strip()
    if schema.get("type", "object") != "object":
        raise ValueError("it is not an object")
    return schema | {"type": "object", "properties": properties}
