"""`@tool`: a Python function as a tool."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, Generic, ParamSpec, TypeVar, get_args, get_type_hints, overload

import msgspec

from oarlock.protocol.access import Access
from oarlock.protocol.codec import encode
from oarlock.protocol.content import ToolSpec
from oarlock.protocol.errors import ConfigError, ToolError
from oarlock.tools.contract import Attachment, Tool, ToolContext, ToolReply
from oarlock.tools.hints import from_hints
from oarlock.tools.threads import in_thread

P = ParamSpec("P")
R = TypeVar("R")


class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function it was made from."""

    _fn: Callable[..., R]

    def __init__(
        self,
        fn: Callable[P, R],
        name: str | None,
        description: str | None,
        schema: Mapping[str, Any] | None,
        scope: Mapping[str, Any],
    ) -> None:
        if not callable(fn):
            raise ConfigError(f"@tool takes a function, not {fn!r:.80}. To name a tool, write @tool(name=...).")
        self._fn = fn = fn._fn if isinstance(fn, FunctionTool) else fn
        source, fixed = _underlying(fn)
        functools.update_wrapper(self, source, updated=())
        self._is_async = inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
        name = getattr(source, "__name__", type(source).__name__) if name is None else name
        if not isinstance(name, str) or name.strip() in ("", "<lambda>"):
            raise ConfigError(f"A tool needs a name, and {name!r} is not one. Pass tool(fn, name=...).")
        try:
            self.__signature__ = inspect.signature(fn)
            parameters = _parameters(self.__signature__, source, fixed, scope, typed=schema is None)
            self._contexts = [p.name for p in parameters if _is_context(p.annotation)]
            parameters = [p for p in parameters if p.name not in self._contexts]
            summary, described = _documentation(source)
            if schema is None:
                input_schema, self._bind = from_hints(parameters, described)
            else:
                from oarlock.tools.json_schema import from_schema

                input_schema, self._bind = from_schema(schema, parameters)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"Cannot make a tool of {name}: {str(error).rstrip('.')}.") from None
        self.spec = ToolSpec(name, summary if description is None else description, input_schema)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._fn(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        self._bind(input)
        return super().access(input, ctx)

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        call = functools.partial(self._fn, **self._bind(input) | dict.fromkeys(self._contexts, ctx))
        try:
            value: Any = call() if self._is_async else await in_thread(call)
            if inspect.isawaitable(value):
                value = await value
        except SystemExit as error:  # Left alone, it would stop the event loop and every run on it.
            raise ToolError(f"{self.name} tried to exit the program, with {error.code!r}.") from None
        reply = _reply(value)
        return await in_thread(_with_checked_files, reply, ctx) if reply.files else reply


@overload
def tool(
    fn: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    needs_approval: bool = False,
    schema: Mapping[str, Any] | None = None,
    secrets: Sequence[str] = (),
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    needs_approval: bool = False,
    schema: Mapping[str, Any] | None = None,
    secrets: Sequence[str] = (),
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    needs_approval: bool = False,
    schema: Mapping[str, Any] | None = None,
    secrets: Sequence[str] = (),
) -> Any:
    """Make a tool of a function, sync or async. Its schema comes from the type hints and docstring, or from `schema`.

    `read_only` calls run side by side. `read_only` and `idempotent` ones may be run again after a crash.
    With `needs_approval`, a person is asked first. A parameter of type `ToolContext` is filled in, not offered;
    it holds the stored `secrets` that are named here.
    """
    # Postponed annotations may name classes that are local to the caller.
    scope = sys._getframe(1).f_locals

    def make(fn: Callable[P, R]) -> FunctionTool[P, R]:
        made = FunctionTool(fn, name, description, schema, scope)
        made.read_only, made.idempotent, made.needs_approval = read_only, idempotent, needs_approval
        if isinstance(secrets, str) or (secrets and not made._contexts):
            raise ConfigError(f"The `secrets` of {made.name} must be a list, and it needs a ToolContext to get them.")
        made.secrets = tuple(secrets)
        return made

    return make if fn is None else make(fn)


def _underlying(fn: Any) -> tuple[Any, set[str]]:
    """The function inside any partials, and the keywords that they fix, which the model must not override."""
    fixed: set[str] = set()
    while isinstance(fn, functools.partial):
        fixed.update(fn.keywords)
        fn = fn.func
    return fn, fixed


def _parameters(
    signature: inspect.Signature, source: Any, fixed: set[str], scope: Mapping[str, Any], *, typed: bool
) -> list[Parameter]:
    """The parameters that are left to fill, with their hints evaluated."""
    if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
        raise TypeError("it is a generator. Return the result, and stream progress with ToolContext.write")
    inner = inspect.unwrap(source)
    names = getattr(inner, "__globals__", None) or getattr(sys.modules.get(inner.__module__), "__dict__", {})
    local = dict(scope) if "<locals>" in getattr(inner, "__qualname__", "") else {}
    parameters = []
    for position, p in enumerate(signature.parameters.values()):
        if p.name in fixed:
            continue
        if position == 0 and p.name in ("self", "cls"):
            raise TypeError("it is an unbound method. Pass a bound one, as in tool(instance.method)")
        if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) or (typed and p.kind is p.VAR_KEYWORD):
            raise TypeError(f"`{p.name}` is {p.kind.description}, and each parameter needs a name of its own")
        try:
            holder = SimpleNamespace(__annotations__={"hint": p.annotation})
            hint = get_type_hints(holder, names, local, include_extras=True)["hint"]
        except (NameError, AttributeError, SyntaxError) as error:
            if typed or "ToolContext" in str(p.annotation):
                raise TypeError(f"the type of `{p.name}` cannot be found at run time: {error}") from None
            hint = Any
        parameters.append(p.replace(annotation=hint))
    return parameters


def _is_context(hint: Any) -> bool:
    return hint is ToolContext or set(map(id, get_args(hint))) == {id(ToolContext), id(type(None))}


def _documentation(source: Any) -> tuple[str, dict[str, str]]:
    """The tool's description, and each parameter's."""
    text = inspect.cleandoc(source.__doc__ or "").strip()
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse("\n" + text)
    if not parsed.params:
        return text, {}
    parts = [(parsed.description or "").strip()]
    for section in parsed.meta:
        body = "\n".join(filter(None, (getattr(section, "snippet", None), section.description)))
        if body and section not in parsed.params:
            parts.append(f"{section.args[0].capitalize()}: {body}")
    return "\n\n".join(filter(None, parts)), {p.arg_name: p.description for p in parsed.params if p.description}


def _reply(value: Any) -> ToolReply:
    if isinstance(value, str):
        return ToolReply(str.__str__(value))
    if value is None:
        return ToolReply("(no output)")
    if isinstance(value, ToolReply):
        try:
            return msgspec.convert(msgspec.structs.asdict(value) | {"state": _json(value.state)}, ToolReply)
        except (TypeError, msgspec.ValidationError) as error:
            raise ToolError(f"The tool ran, but its ToolReply is malformed: {error}.") from None
    if isinstance(value, Attachment):
        return ToolReply(files=(value,))
    if isinstance(value, list | tuple) and value and all(isinstance(item, Attachment) for item in value):
        return ToolReply(files=tuple(value))
    try:
        plain = msgspec.to_builtins(value, enc_hook=_plain, str_keys=True)
        return ToolReply(plain) if isinstance(plain, str) else ToolReply(encode(plain).decode(), is_json=True)
    except (TypeError, ValueError, RecursionError):
        return ToolReply(str(value))


def _json(value: Any) -> Any:
    """The value as a later process will read it from the log."""
    return msgspec.json.decode(encode(value))


def _plain(value: Any) -> Any:
    if hasattr(type(value), "model_dump"):
        return value.model_dump(mode="json")
    return dict(value) if isinstance(value, Mapping) else str(value)


def _with_checked_files(reply: ToolReply, ctx: ToolContext) -> ToolReply:
    from oarlock.tools.attachments import load_attachment

    try:
        return msgspec.structs.replace(reply, files=tuple(load_attachment(file, ctx.cwd) for file in reply.files))
    except ConfigError as error:
        raise ToolError(
            f"{reply.text}\nThe tool ran, but returned a file that cannot be shown. {error}".strip()
        ) from None
