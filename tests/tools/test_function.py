from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypedDict

import jsonschema
import msgspec
import pydantic
import pytest

from oarlock.protocol.access import Access
from oarlock.protocol.errors import ConfigError, ToolError
from oarlock.tools.contract import Attachment, ToolContext, ToolReply
from oarlock.tools.function import tool
from tests.tools.samples import png


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


class Options(TypedDict):
    deep: bool


class Box(msgspec.Struct):
    size: int


class Node(pydantic.BaseModel):
    label: str = pydantic.Field(description="A label.")
    colour: Colour = Colour.RED
    children: list[Node] = []


CITY = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer", "default": 1}}}
CITY["required"] = ["city"]


async def test_hints_give_the_schema_and_the_values(agent):
    seen = []

    @tool(read_only=True)
    def draw(
        point: Point,
        options: Options,
        box: Box | None,
        ctx: ToolContext,
        anything,
        where: Path = Path("."),
        colour: Colour = Colour.RED,
        mode: Literal["a", "b"] = "a",
        count: Annotated[int, msgspec.Meta(ge=1, description="How many.")] = 1,
        title: Annotated[str, "Shown on top."] = "",
    ):
        """Draw it.

        On paper.

        Args:
            point: Where to start.

        Returns:
            Nothing much.
        """
        seen.extend([point, options, box, ctx.call_id, anything, where, colour, mode, count])

    schema = draw.spec.input_schema
    assert draw.spec.description == "Draw it.\n\nOn paper.\n\nReturns: Nothing much."
    assert schema["type"] == "object" and "$ref" not in schema and "ctx" not in schema["properties"]
    assert schema["required"] == ["point", "options", "box", "anything"]
    assert schema["properties"]["count"] == {"type": "integer", "minimum": 1, "description": "How many.", "default": 1}
    assert schema["properties"]["point"]["description"] == "Where to start."
    assert schema["properties"]["title"]["description"] == "Shown on top."
    input = {"point": {"x": 1}, "options": {"deep": True}, "box": {"size": 2}, "anything": [1], "where": "a"}
    jsonschema.validate(input, schema)
    assert draw.access(input, agent.ctx) == Access("custom", read_only=True)
    await agent.run(draw, **input, colour="red", count="3")
    assert seen == [Point(1), {"deep": True}, Box(2), "call", [1], Path("a"), Colour.RED, "a", 3]
    for wrong, named in [
        ({"point": {"x": "one"}}, "`point.x`"),
        ({"count": 0}, "`count`"),
        ({"mode": "c"}, "`mode`"),
        ({"where": 1}, "`where`"),
        ({"ctx": 1}, "unknown argument `ctx`"),
    ]:
        with pytest.raises(ToolError, match=named):
            agent.access(draw, **input | wrong)
    assert "`point`" in await agent.error(draw)


async def test_every_kind_of_callable_stays_callable(agent):
    class Account:
        async def pay(self, amount: int, user: str = "nobody"):
            """Pay."""
            return f"{user} {amount} {threading.current_thread().name}"

        def __call__(self, amount: int):
            return amount

    def logged(fn):
        return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs))

    mine = tool(functools.partial(Account().pay, user="me"), needs_approval=True)
    assert (mine.name, mine.spec.description, agent.access(mine, amount=1).kind) == ("pay", "Pay.", "guarded")
    assert await agent.text(mine, amount=1) == await mine(1) == "me 1 MainThread"
    assert "unknown argument `user`" in await agent.error(mine, amount=1, user="you")
    assert await agent.text(tool(logged(Account().pay)), amount=2) == "nobody 2 MainThread"
    assert await agent.text(tool(Account()), amount=3) == "3"
    where = tool(lambda: threading.current_thread().name, name="where", description="Where.", idempotent=True)
    assert (where(), await agent.text(where), where.idempotent) == ("MainThread", "oarlock-tool", True)


async def test_postponed_hints_may_be_local_and_the_return_hint_unknown(agent):
    @dataclasses.dataclass
    class Local:
        n: int

    @tool
    def double(value: Local, extra: int = None) -> Unknown:  # noqa: F821, RUF013
        return value.n * 2

    assert await agent.text(double, value={"n": 2}, extra=None) == "4"


async def test_a_sole_pydantic_model_is_the_whole_input(agent):
    @tool
    def plant(node: Node, ctx: ToolContext):
        return node.children[0].label

    schema, input = plant.spec.input_schema, {"label": "a", "children": [{"label": "b"}]}
    assert schema["type"] == "object" and "$ref" not in schema
    assert schema["properties"]["label"]["description"] == "A label."
    jsonschema.validate(input, schema)
    assert await agent.text(plant, **input) == "b"
    assert "`children.0.label`" in await agent.error(plant, label="a", children=[{}])
    assert "unknown argument `lable`" in await agent.error(plant, label="a", lable="b")


async def test_pydantic_types_mix_with_others(agent):
    @tool
    def plant(nodes: list[Node], colour: Colour, spare: Node | None = None, depth: int = pydantic.Field(2, gt=0)):
        return [nodes[0].label, colour.name, spare, depth]

    input = {"nodes": [{"label": "a"}], "colour": "red"}
    jsonschema.validate(input, plant.spec.input_schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(input | {"spare": {"label": 1}}, plant.spec.input_schema)
    assert await agent.text(plant, **input) == '["a","RED",null,2]'
    assert "`nodes.0.label`" in await agent.error(plant, nodes=[{"label": 1}], colour="red")
    assert "`depth`" in await agent.error(plant, **input, depth=0)


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda city, days: f"{city} {days}", "Oslo 1"),
        (lambda args: args, '{"city":"Oslo"}'),
        (lambda **args: args, '{"city":"Oslo"}'),
    ],
)
async def test_a_plain_schema(agent, fn, expected):
    weather = tool(fn, name="weather", schema=CITY)
    assert weather.spec.input_schema == CITY
    assert await agent.text(weather, city="Oslo") == expected
    assert "`days`" in await agent.error(weather, city="Oslo", days="x")
    assert "'city' is a required" in await agent.error(weather)
    assert "unknown argument `town`" in await agent.error(weather, city="Oslo", town="x")


def test_a_top_level_ref_is_put_in_place():
    made = tool(lambda args: args, name="a", schema={"$ref": "#/$defs/City", "$defs": {"City": CITY}})
    assert made.spec.input_schema == CITY


def variadic(*args): ...
def keywords(**args): ...
def positional(a, /): ...
def callback(a: int, then: Callable[[], None]): ...
def ambiguous(a: Point | Options): ...
def unresolved(a: Unknown): ...  # noqa: F821
def method(self, a): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("fn", "schema", "cause"),
    [
        (variadic, None, "`args` is variadic"),
        (keywords, None, "`args` is variadic"),
        (positional, None, "positional-only"),
        (callback, None, "`then` is not supported"),
        (ambiguous, None, "`a` is not supported"),
        (unresolved, None, "Unknown"),
        (method, None, "unbound"),
        (generator, None, "generator"),
        (lambda: 1, None, "needs a name"),
        ("name", None, "takes a function"),
        (keywords, {"type": "strng"}, "not valid"),
        (keywords, {"type": "string"}, "object"),
        (keywords, {"default": {1}}, "not JSON"),
        (keywords, {"properties": {"a": {"$ref": "other.json"}}}, "nothing is fetched"),
        (keywords, {"properties": {"a": {"$ref": "#/$defs/Gone"}}}, "Gone"),
        (callback, CITY, "`city`"),
        (ambiguous, {"properties": {"a": {}}}, "needs a default"),
    ],
)
def test_what_cannot_work_is_refused_at_definition(fn, schema, cause):
    with pytest.raises(ConfigError, match=cause):
        tool(fn, schema=schema)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('"é"', '"é"'),
        (None, "(no output)"),
        (False, "false"),
        ([], "[]"),
        (Path("/a"), "/a"),
        ({"p": Point(1), 2: datetime.date(2020, 1, 2), "f": Path("é")}, '{"p":{"x":1},"2":"2020-01-02","f":"é"}'),
        ([Node(label="a")], '[{"label":"a","colour":"red","children":[]}]'),
        ({(1, 2): 3}, "{(1, 2): 3}"),
        (range(2), "range(0, 2)"),
        (ToolReply("as is", state={"a": 1}), "as is"),
    ],
)
async def test_return_values(agent, value, text):
    assert await agent.text(tool(lambda: value, name="give")) == text


async def test_returned_files_and_state_are_checked(agent):
    reply = await agent.run(tool(lambda: Attachment("a", "image/jpeg", png()), name="good"))
    assert reply.files == (Attachment("a", "image/png", png()),)
    broken = ToolReply("Saved.", files=(Attachment("b.png", "image/png", png()[:30]),))
    error = await agent.error(tool(lambda: broken, name="bad"))
    assert error.startswith("Saved.") and "b.png: the image is damaged" in error
    assert "malformed" in await agent.error(tool(lambda: ToolReply(state={"a": object()}), name="bad"))
    assert "malformed" in await agent.error(tool(lambda: ToolReply(3), name="bad"))


async def test_exceptions_propagate_but_exit_does_not(agent):
    with pytest.raises(ZeroDivisionError):
        await agent.run(tool(lambda: 1 / 0, name="divide"))
    assert "tried to exit" in await agent.error(tool(lambda: sys.exit(2), name="leave"))


def test_plain_use_loads_no_heavy_library():
    script = '''
import sys
from oarlock.tools.builtin import base_tools
from oarlock.tools.function import tool
@tool
def add(a: int):
    """Add."""
base_tools()
print({"pydantic", "jsonschema", "docstring_parser", "pypdf", "regex", "wcmatch", "difflib"} & sys.modules.keys())
'''
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
