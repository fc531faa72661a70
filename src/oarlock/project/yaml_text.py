"""YAML within limits, with its plain scalars left as text: whether `no` or `1.10` is text depends on the field."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from oarlock.project.documents import MAX_DEPTH

#: With each alias counted as all that it stands for.
MAX_VALUES = 100_000
MAX_CHARS = 2_000_000

_CUT = re.compile(r"[ \t]+#\S")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Plain(str):
    """A scalar that had no quotes."""

    #: It is followed by something like ` #12`, which was hardly meant as a comment.
    cut = False

    def typed(self) -> Any:
        """As in JSON, and YAML 1.2."""
        words = {"true": True, "false": False, "null": None, "~": None, "": None}
        if self.lower() in words:
            return words[self.lower()]
        if len(self) < 100 and re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?", self):
            return int(self) if self.lstrip("-").isdigit() else float(self)
        return str(self)


def parsed(text: str) -> Any:
    """Raises ValueError."""
    try:
        events = yaml.parse(text, _Loader)
        documents = [_Reader(events, text).next(0)[0] for event in events if isinstance(event, yaml.DocumentStartEvent)]
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {' '.join(str(error).split())}{_advice(error, text)}") from None
    if len(documents := [document for document in documents if document != ""]) > 1:
        raise ValueError("it holds several YAML documents; put each agent in a file of its own")
    return documents[0] if documents else {}


def _advice(error: yaml.YAMLError, text: str) -> str:
    mark = getattr(error, "problem_mark", None)
    line = "".join(text.split("\n")[mark.line : mark.line + 1]) if mark else ""
    if line.lstrip(" ").startswith("\t") or re.search("^ *\xa0|:\xa0", text, re.M):
        return ". Use plain spaces, and no tabs or no-break spaces"
    if line.startswith("```"):
        return ". Take out the ``` lines"
    return '. Put a value that holds ": " or "{{" in quotes' if "{{" in line or line.count(": ") > 1 else ""


class _Reader:
    def __init__(self, events: Iterator[Any], text: str) -> None:
        self._events, self._lines = events, text.split("\n")
        self._values = self._chars = 0
        #: Each with its height, and how many values and characters it holds.
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}

    def next(self, depth: int) -> tuple[Any, int]:
        """A value and its height; or None at the end of a list or a mapping."""
        event, values, chars = next(self._events), self._values, self._chars
        if isinstance(event, yaml.CollectionEndEvent):
            return None, 0
        line, height = event.start_mark.line + 1, 0
        value: Any = None
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(f"*{event.anchor} in line {line} is an alias of nothing; put it in quotes")
            value, height, more_values, more_chars = self._anchors[str(event.anchor)]
            self._values, self._chars = values + more_values, chars + more_chars
        elif event.tag not in (None, "tag:yaml.org,2002:str"):
            raise ValueError(f"line {line} has the YAML tag {event.tag}; put the value in quotes")
        elif isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else Plain(event.value)
            self._chars += len(value)
            if isinstance(value, Plain) and (end := event.end_mark) and end.line < len(self._lines):
                value.cut = bool(_CUT.match(self._lines[end.line], end.column))
        self._values += 1
        if depth + height > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES or self._chars > MAX_CHARS:
            raise ValueError(
                f"with its aliases written out it passes {MAX_VALUES:,} values or {MAX_CHARS:,} characters"
            )
        if isinstance(event, yaml.CollectionStartEvent):
            items = list(iter(lambda: self.next(depth + 1), (None, 0)))
            value, height = [item for item, _ in items], 1 + max((below for _, below in items), default=0)
            value = _mapping(value, line) if isinstance(event, yaml.MappingStartEvent) else value
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, height, self._values - values, self._chars - chars
        return value, height


def _mapping(flat: list[Any], line: int) -> dict[str, Any]:
    own: dict[str, Any] = {}
    for key, value in zip(flat[::2], flat[1::2], strict=True):
        if not isinstance(key, str):
            raise ValueError(f'line {line} has a value that starts with "{{{{"; put it in quotes')
        if own.setdefault(str(key), value) != value:
            raise ValueError(f"it has the key {str(key)!r} twice, and one of them would be lost")
    bases = own.pop("<<", [])
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, dict):
            raise ValueError(f"<< near line {line} must be given a mapping")
        own |= {key: value for key, value in base.items() if key not in own}
    return own


def dumped(value: Any) -> str:
    """So that `parsed` and other readers give the same back."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: yaml.SafeDumper, data: str) -> yaml.Node:
        odd = Plain(data).typed() != data or re.search("[\x85\u2028\u2029]", data)
        return dumper.represent_scalar("tag:yaml.org,2002:str", data, '"' if odd else "|" if "\n" in data else None)

    Dumper.add_representer(str, text)
    return yaml.dump(value, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=120)
