"""Validation by a JSON Schema that a user wrote, and a function tool's arguments bound by one."""

import json
from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from oarlock.tools.arguments import hoisted, invalid, refuse_unknown
from oarlock.tools.hints import Binder

#: With any of these, `properties` is not the whole list of names.
_OPENERS = {"additionalProperties", "unevaluatedProperties", "patternProperties", "allOf", "anyOf", "oneOf", "if"}


def from_schema(given: Mapping[str, Any], parameters: Sequence[Parameter]) -> tuple[dict[str, Any], Binder]:
    """Raises TypeError if the schema is malformed, or does not fit the function."""
    schema = _for_arguments(checked_schema(given))
    properties = schema.get("properties", {})
    named = {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD}
    whole = next(iter(named)) if len(parameters) == len(named) == 1 and not named.keys() & properties else None
    takes_any = whole is not None or len(named) < len(parameters)
    closed = "properties" in schema and not _OPENERS & schema.keys()
    defaults = {}
    if not takes_any and (extra := properties.keys() - named):
        raise TypeError(f"its schema has the property `{min(extra)}`, but the function has no such parameter")
    for name, parameter in named.items():
        if whole or parameter.default is not parameter.empty or name in schema.get("required", ()):
            continue
        if not isinstance(properties.get(name), dict) or "default" not in properties[name]:
            raise TypeError(f"`{name}` is not required by the schema, so the parameter needs a default")
        defaults[name] = json.dumps(properties[name]["default"])
    known = list(dict.fromkeys([*properties, *schema.get("required", ())] if closed else named))

    def bind(input: dict[str, Any]) -> dict[str, Any]:
        if closed or not takes_any:
            refuse_unknown(input, known)
        if problem := violation(schema, input):
            raise invalid(problem)
        return {whole: input} if whole else {name: json.loads(text) for name, text in defaults.items()} | input

    return schema, bind


def violation(schema: dict[str, Any], value: Any) -> str | None:
    # An empty registry fetches nothing; the default one would download remote references.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    if (error := best_match(validator.iter_errors(value))) is None:
        return None
    return str(error.message[-500:]) + (f" - at `{error.json_path.removeprefix('$.')}`" if error.absolute_path else "")


def checked_schema(given: Mapping[str, Any]) -> dict[str, Any]:
    """Raises TypeError."""
    if not isinstance(given, Mapping):
        raise TypeError(f"its schema must be a dict, not {given!r:.80}")
    try:
        schema = json.loads(json.dumps(dict(given), allow_nan=False))
        validator_for(schema, Draft202012Validator).check_schema(schema)
        resource = Resource.from_contents(schema, DRAFT202012)
        _resolve_refs(Registry().resolver_with_root(resource), resource)
    except SchemaError as error:
        raise TypeError(f"its schema is not valid at {error.json_path}: {error.message}") from None
    except Unresolvable as error:
        raise TypeError(f"its schema refers to {error.ref!r}, which it does not define; nothing is fetched") from None
    except (TypeError, ValueError) as error:
        raise TypeError(f"its schema is not JSON: {error}") from None
    return dict(schema)


def _for_arguments(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        schema = {"type": "object", **hoisted(schema)}
    except (ValueError, KeyError):
        schema = {}
    if schema.get("type") != "object" or "$ref" in schema:
        raise TypeError('its schema must have "type": "object" at the top, since arguments have names')
    return dict(schema)


def _resolve_refs(resolver: Any, resource: Resource[Any]) -> None:
    if isinstance(resource.contents, dict):
        for key in resource.contents.keys() & {"$ref", "$dynamicRef"}:
            resolver.lookup(resource.contents[key])
    for child in resource.subresources():
        _resolve_refs(resolver.in_subresource(child), child)
