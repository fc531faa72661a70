"""Structured output: the schema of a type, and an answer read as that type."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, get_args

import msgspec

from oarlock.protocol.codec import encode
from oarlock.protocol.errors import ConfigError
from oarlock.tools.arguments import hoisted


class OutputType:
    """From a dataclass, a msgspec or pydantic type, or a JSON Schema."""

    def __init__(self, kind: Any) -> None:
        self._read: Callable[[str], Any]
        try:
            if isinstance(kind, Mapping):
                schema = self._from_schema(kind)
            elif _is_pydantic(kind):
                adapter = sys.modules["pydantic"].TypeAdapter(kind)
                schema, self._read = hoisted(adapter.json_schema()), adapter.validate_json
            else:
                schema, self._read = hoisted(msgspec.json.schema(kind)), msgspec.json.Decoder(kind).decode
            self.schema: dict[str, Any] = json.loads(json.dumps(schema))
        except Exception as error:
            raise ConfigError(
                f"output_type must be a dataclass, a msgspec or pydantic type, or a JSON Schema: {error}"
            ) from None

    def _from_schema(self, given: Mapping[str, Any]) -> dict[str, Any]:
        from oarlock.tools.json_schema import checked_schema, violation

        schema = checked_schema(given)

        def read(text: str) -> Any:
            if problem := violation(schema, value := msgspec.json.decode(text)):
                raise ValueError(problem)
            return value

        self._read = read
        return schema

    def parse(self, answer: str) -> tuple[Any, Any]:
        """The typed value and its JSON form. Raises ValueError with what the model should mend."""
        try:
            value = self._read(_json_in(answer))
            return value, msgspec.json.decode(encode(value))
        except (ValueError, TypeError, AssertionError, RecursionError) as error:
            raise ValueError(str(error)[:2000]) from None


def _is_pydantic(kind: Any) -> bool:
    return hasattr(kind, "__pydantic_fields__") or any(map(_is_pydantic, get_args(kind)))


def _json_in(answer: str) -> str:
    """Models put JSON in a code fence, or between two sentences."""
    fenced = re.findall(r"^```\w*\s*\n(.*?)^```", answer, re.S | re.M)
    spans = sorted((answer.find(start), answer.rfind(end) + 1) for start, end in ("{}", "[]") if start in answer)
    for text in (answer, *fenced[-1:], *(answer[start:end] for start, end in spans[:1])):
        try:
            msgspec.json.decode(text, type=msgspec.Raw)
        except ValueError:
            continue
        return text
    return answer
