"""Templates and conditions, in Jinja's sandbox. What they are given is data, and is never rendered again."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import msgspec
from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from oarlock.protocol.codec import encode
from oarlock.protocol.errors import GraphError, SpecError
from oarlock.protocol.names import suggestion
from oarlock.runners.callbacks import describe

MAX_SOURCE_CHARS = 100_000
MAX_CHARS = 10_000_000
RUN_FIELDS = ("input", "id")
NODE_FIELDS = ("output", "status", "feedback", "branch")

_ONE_EXPRESSION = re.compile(r"\s*\{\{[-+]?((?:(?!\{\{|\}\}).)*?)-?\}\}\s*", re.S)


def as_text(value: Any) -> str:
    plain = value if isinstance(value, str) else _plain(value)
    return plain if isinstance(plain, str) else "" if plain is None else encode(plain).decode()


def _plain(value: Any) -> Any:
    def other(item: Any) -> Any:
        if type(item) is Undefined:  # Of an `if` with no `else`.
            return ""
        if isinstance(item, Undefined | Iterator | range | Collection) and not isinstance(item, str):
            return list(item)  # An undefined name raises here.
        if isinstance(item, str):
            return str.__str__(item)
        raise TypeError(f"a {type(item).__name__} is not data")

    return msgspec.json.decode(encode(msgspec.to_builtins(value, enc_hook=other, str_keys=True)))


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    def getattr(self, obj: Any, attribute: str) -> Any:
        """So that `output.items` is the field, where there is one, and not the method."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(x) if isinstance(x, Collection) else abs(x) if isinstance(x, int) else 1 for x in (left, right)]
        repeats = isinstance(left, Collection) or isinstance(right, Collection)
        if (
            (sizes[0].bit_length() * sizes[1] > 10_000)
            if operator == "**"
            else (repeats and sizes[0] * sizes[1] > MAX_CHARS)
        ):
            raise OverflowError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


_JINJA = _Environment(undefined=StrictUndefined, finalize=as_text, keep_trailing_newline=True, optimized=False)
# A graph is worked out again from its log after every pause, and must come to the same values.
del _JINJA.filters["random"], _JINJA.globals["lipsum"]
_JINJA.filters["fromjson"] = lambda text: msgspec.json.decode(str(text)) if isinstance(text, str | Undefined) else text
_JINJA.filters["lines"] = lambda text: [line for line in as_text(text).splitlines() if line.strip()]
_JINJA.filters["tojson"] = lambda value, indent=-1: msgspec.json.format(encode(_plain(value)), indent=indent).decode()

_template = lru_cache(maxsize=1024)(_JINJA.from_string)


@lru_cache(maxsize=1024)
def _expression(source: str) -> Callable[..., Any]:
    whole = _ONE_EXPRESSION.fullmatch(source)
    return _JINJA.compile_expression(whole[1] if whole else source, undefined_to_none=False)


@contextmanager
def _at(where: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise GraphError(f"Cannot work out {where}: {describe(error)[:1000]}") from None


def rendered(source: str, names: Mapping[str, Any], where: str) -> str:
    parts, size = [], 0
    with _at(where):
        for part in _template(source).generate(names):
            parts.append(part)
            if (size := size + len(part)) > MAX_CHARS:
                raise OverflowError(f"it is longer than {MAX_CHARS:,} characters")
    return "".join(parts)


def evaluated(source: str, names: Mapping[str, Any], where: str) -> Any:
    with _at(where):
        return _plain(_expression(source)(**names))


def filled(value: Any, names: Mapping[str, Any], where: str) -> Any:
    """Every text in it rendered. One that is a single `{{ expression }}` keeps the type of its value."""
    if isinstance(value, dict):
        return {key: filled(part, names, where) for key, part in value.items()}
    if isinstance(value, list):
        return [filled(part, names, where) for part in value]
    if not isinstance(value, str):
        return value
    return (evaluated if _ONE_EXPRESSION.fullmatch(value) else rendered)(value, names, where)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from texts_in(part)


def names_in(source: str) -> set[str]:
    return meta.find_undeclared_variables(_JINJA.parse(source))


def check(
    source: str,
    field: str,
    names: Collection[str],
    earlier: Collection[str],
    direct: Collection[str] = (),
    *,
    expression: bool,
) -> None:
    """Raises SpecError. `earlier` has the nodes that `nodes` holds at that point, and `direct` those in `inputs`."""
    if len(source) > MAX_SOURCE_CHARS:
        raise SpecError(f"It is longer than {MAX_SOURCE_CHARS:,} characters.", field)
    try:
        _expression(source) if expression else _template(source)
        tree = _JINJA.parse(source if not expression or _ONE_EXPRESSION.fullmatch(source) else f"{{{{ {source} }}}}")
        problem = next(_problems(tree, names, earlier, direct), None)
    except TemplateSyntaxError as error:
        wrong = re.match(r"No (filter|test) named '(\w+)'", error.message or "")
        advice = suggestion(wrong[2], _JINJA.filters if wrong[1] == "filter" else _JINJA.tests) if wrong else ""
        example = "\"'error' not in output\"" if expression else '"Review this: {{ input }}"'
        problem = (
            f"{str(error.message).removesuffix('.')} (line {error.lineno}). {advice or f'Write it like {example}.'}"
        )
    except (RecursionError, SyntaxError, MemoryError):
        problem = "It is nested too deeply."
    if problem:
        raise SpecError(problem, field)


def _problems(
    tree: nodes.Template, names: Collection[str], earlier: Collection[str], direct: Collection[str]
) -> Iterator[str]:
    if any(tree.find(kind) for kind in (nodes.Extends, nodes.Include, nodes.Import, nodes.FromImport)):
        yield "A template cannot load another."
    for name in sorted(meta.find_undeclared_variables(tree) - {*names, *_JINJA.globals}):
        advice = f"Write nodes.{name}.output." if name in earlier else suggestion(name, names)
        yield f"{name!r} is not known here. {advice}"
    for used in tree.find_all((nodes.Filter, nodes.Test)):
        known = _JINJA.filters if isinstance(used, nodes.Filter) else _JINJA.tests
        if isinstance(used, nodes.Filter | nodes.Test) and used.name not in known:
            yield f"There is no filter or test {used.name!r}. {suggestion(used.name, known)}"
    for lookup in tree.find_all((nodes.Getattr, nodes.Getitem)):
        match _path(lookup):
            case ["run", name] if name not in RUN_FIELDS:
                yield f"`run` has no {name!r}. {suggestion(name, RUN_FIELDS)}"
            case ["nodes" | "inputs", name] if name not in (*earlier, "items", "keys", "values", "get"):
                dashed = next((id for id in earlier if id.startswith(f"{name}-")), None)
                advice = f"Write nodes[{dashed!r}]." if dashed else suggestion(name, earlier)
                yield f"No node {name!r} comes before this point. {advice}"
            case ["inputs", name] if name in earlier and name not in direct:
                yield f"No edge leads here from {name}. Write nodes.{name}.output."
            case ["nodes", node, name] if node in earlier and name not in NODE_FIELDS:
                yield f"A node has no {name!r}. {suggestion(name, NODE_FIELDS)}"


def _path(node: nodes.Node) -> list[str]:
    if isinstance(node, nodes.Getattr):
        return [*_path(node.node), node.attr]
    if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        return [*_path(node.node), str(node.arg.value)]
    return [node.name if isinstance(node, nodes.Name) else ""]


def looks_like_one(command: str) -> bool:
    """Commands have braces of their own, as in `docker ps --format '{{.ID}}'`."""
    return bool(re.search(r"\{\{-?\s*(input|inputs|output|run|nodes|item|index|feedback)\b", command))
