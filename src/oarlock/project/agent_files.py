"""An agent as people write it, in a file or a dict, made a spec; and a spec as a file."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from oarlock.project import documents, yaml_text
from oarlock.project.agent_fields import typed_spec
from oarlock.protocol.codec import encode
from oarlock.protocol.errors import ConfigError, SpecError
from oarlock.protocol.names import suggestion
from oarlock.protocol.spec import AgentSpec

FORMATS = ("yaml", "json", "md")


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
    if len(data := encode(typed_spec(given))) > documents.MAX_BYTES:
        raise SpecError(f"The agent takes {len(data):,} bytes; the limit is {documents.MAX_BYTES:,}.")
    return msgspec.structs.replace(msgspec.json.decode(data, type=AgentSpec), version=None)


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
