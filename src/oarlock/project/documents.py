"""Reading a project's text, JSON and front matter, within limits. Each function raises ValueError with the cause."""

import json
import os
import re
from pathlib import Path
from typing import Any

MAX_BYTES = 1_000_000
MAX_FRONT_MATTER_CHARS = 50_000
MAX_DEPTH = 50

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.S | re.M)
_PLAIN_FIELD = re.compile(r"^(description|name):[ \t]+([^\s|>'\"\[{].*?)[ \t]*$(?!\n[ \t]+\S)", re.M)


def read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise ValueError("it is not a regular file")
        if os.path.getsize(path) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES:,} bytes")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise ValueError(error.strerror) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"it is not UTF-8 (line {line}); save it as UTF-8") from None
    if "\0" in text:
        raise ValueError("it holds NUL bytes, as UTF-16 does; save it as UTF-8")
    return text


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text, object_pairs_hook=_once_each) if text.strip() else {}
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON, which has no comments or trailing commas ({error})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError("it must hold a JSON object")
    return value


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if seen.setdefault(key, value) is not value and seen[key] != value:
            raise ValueError(f"it has the key {key!r} twice, and one of them would be lost")
    return seen


def comma_separated(text: str) -> tuple[str, ...]:
    """Not at the commas inside a rule's brackets."""
    return tuple(name.strip() for name in re.findall(r"(?:\([^()]*\)|[^,])+", text) if name.strip())


def split_front_matter(text: str) -> tuple[str, str]:
    """Its YAML, and the text after it."""
    if not (found := _FRONT_MATTER.match(text)):
        if text.lstrip().startswith("---"):
            raise ValueError("its front matter has no closing --- line")
        return "", text.strip()
    if len(found[1]) > MAX_FRONT_MATTER_CHARS:
        raise ValueError(f"its front matter is over the limit of {MAX_FRONT_MATTER_CHARS:,} characters")
    # People write prose here, with the colons and # signs that YAML would take for syntax.
    source = "\n" + _PLAIN_FIELD.sub(lambda field: f"{field[1]}: {json.dumps(field[2], ensure_ascii=False)}", found[1])
    return source, text[found.end() :].strip()


def front_matter(text: str) -> tuple[dict[str, Any], str]:
    """The fields that have a value, and the text after them."""
    import yaml

    source, body = split_front_matter(text)
    try:
        depth = 0
        for event in yaml.parse(source, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if isinstance(event, yaml.AliasEvent) or depth > MAX_DEPTH:
                raise ValueError(f"its front matter has a YAML alias, or more than {MAX_DEPTH} levels")
        fields = yaml.safe_load(source) or {}
    except yaml.YAMLError as error:
        raise ValueError(f"its front matter is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(fields, dict):
        raise ValueError("its front matter must be `key: value` lines")
    return {str(key): value for key, value in fields.items() if value not in (None, "")}, body
