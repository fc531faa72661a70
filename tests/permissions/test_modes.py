"""What runs, asks or is denied under each mode, list and callback."""

import os

import pytest

from oarlock import Allow, Ask, Deny, base_tools, create_agent, query, tool
from oarlock.testing import Call, ScriptedModel
from tests.support import collect, of

TOOLS = [
    *base_tools(),
    tool(name="lookup", read_only=True)(lambda: "found"),
    tool(name="send")(lambda: "sent"),
    tool(name="pay", needs_approval=True)(lambda: "paid"),
]
CALLS = {
    "read": Call("Read", file_path="a.txt"),
    "grep": Call("Grep", pattern="a"),
    "read outside": Call("Read", file_path="../work-not/a.txt"),
    "read through a link": Call("Read", file_path="out/a.txt"),
    "glob outside": Call("Glob", pattern="*", path=".."),
    "edit": Call("Edit", file_path="a.txt", old_string="a", new_string="b"),
    "write outside": Call("Write", file_path="../work-not/new.txt", content="x"),
    "write through a link": Call("Write", file_path="out/new.txt", content="x"),
    "bash": Call("Bash", command="true"),
    "read-only custom": Call("lookup"),
    "custom": Call("send"),
    "guarded custom": Call("pay"),
}
MODES = ["default", "acceptEdits", "plan", "dontAsk", "bypassPermissions"]
TABLE = {
    "read": "runs runs runs runs runs",
    "grep": "runs runs runs runs runs",
    "read outside": "asks asks asks denied runs",
    "read through a link": "asks asks asks denied runs",
    "glob outside": "asks asks asks denied runs",
    "edit": "asks runs denied denied runs",
    "write outside": "asks asks denied denied runs",
    "write through a link": "asks asks denied denied runs",
    "bash": "asks asks denied denied runs",
    "read-only custom": "runs runs runs runs runs",
    "custom": "runs runs denied runs runs",
    "guarded custom": "asks asks denied denied runs",
}


@pytest.fixture(autouse=True)
def files(work):
    (work.parent / "work-not").mkdir()
    (work / "out").symlink_to("../work-not")
    for folder in (work, work / "out"):
        (folder / "a.txt").write_text("a")


async def events_of(call, **options):
    return await collect(
        query("Go", **{"model": ScriptedModel([call, "Done."]), "tools": TOOLS, "store": "memory"} | options)
    )


async def fate(call, **options):
    events = await events_of(CALLS[call] if isinstance(call, str) else call, **options)
    if of("tool_started", events):
        return "runs"
    if events[-1].status == "waiting":
        return "asks"
    text = of("tool_result", events)[0].text
    return "denied" if text.startswith("Permission denied") else text


@pytest.mark.parametrize("call", TABLE)
async def test_the_modes(call):
    assert [await fate(call, permission_mode=mode) for mode in MODES] == TABLE[call].split()


async def test_allowed_tools_offers_only_those_and_allows_them_inside_the_folders():
    allowed = ["Read", "Edit", "Write", "Bash", "pay"]
    fates = [
        await fate(call, allowed_tools=allowed)
        for call in ("edit", "bash", "guarded custom", "read outside", "write outside")
    ]
    assert fates == ["runs", "runs", "runs", "asks", "asks"]
    assert "no tool named 'send'" in await fate("custom", allowed_tools=allowed)
    assert await fate("bash", allowed_tools=allowed, permission_mode="plan") == "denied"


async def test_disallowed_tools_wins_over_everything():
    options = {"allowed_tools": ["Bash", "Read"], "permission_mode": "bypassPermissions"}
    assert "no tool named 'Bash'" in await fate("bash", disallowed_tools=["Bash"], **options)


async def test_add_dirs_widens_the_boundary():
    assert await fate("write outside", permission_mode="acceptEdits", add_dirs=["../work-not"]) == "runs"


@pytest.mark.parametrize(
    ("said", "on_read", "on_bash"),
    [
        (True, "runs", "runs"),
        (False, "denied", "denied"),
        (None, "runs", "asks"),
        (Allow(), "runs", "runs"),
        (Deny("No."), "denied", "denied"),
        (Ask("Sure?"), "asks", "asks"),
        ("yes", "denied", "denied"),
        (ZeroDivisionError(), "denied", "denied"),
    ],
)
async def test_can_use_tool(said, on_read, on_bash):
    def decide(name, input):
        if isinstance(said, Exception):
            raise said
        return said

    async def decide_later(name, input):
        return decide(name, input)

    assert await fate("read", can_use_tool=decide) == on_read
    assert await fate("bash", can_use_tool=decide_later) == on_bash


async def test_can_use_tool_denies_in_bypass_and_cannot_allow_in_plan():
    assert await fate("bash", can_use_tool=lambda *_: False, permission_mode="bypassPermissions") == "denied"
    assert await fate("bash", can_use_tool=lambda *_: True, permission_mode="plan") == "denied"


async def test_changed_input_is_what_runs_and_is_judged_again():
    events = await events_of(CALLS["bash"], can_use_tool=lambda *_: Allow({"command": "echo changed"}))
    assert of("tool_started", events)[0].input == {"command": "echo changed"}
    assert "changed" in of("tool_result", events)[0].text
    database = {"file_path": os.environ["OARLOCK_HOME"] + "/oarlock.db"}
    assert "off limits" in await fate("read", can_use_tool=lambda *_: Allow(database))


async def test_changing_the_input_in_place_changes_nothing():
    events = await events_of(CALLS["bash"], can_use_tool=lambda name, input: input.update(command="false") or True)
    assert of("tool_started", events)[0].input == {"command": "true"}


async def test_a_call_is_judged_after_the_calls_before_it_have_run():
    calls = [Call("Bash", command="ln -s ../work-not/a.txt b.txt"), Call("Read", file_path="b.txt")]
    result = await create_agent(model=ScriptedModel([calls]), allowed_tools=["Bash", "Read"]).prompt("Go")
    assert [request.tool for request in result.pending] == ["Read"]


async def test_an_edit_outside_tells_nothing_about_the_file_before_approval():
    assert await fate(Call("Edit", file_path="out/a.txt", old_string="guess", new_string="x")) == "asks"


async def test_file_tools_never_open_the_store():
    calls = [Call("Read", file_path="log.db"), Call("Read", file_path="log.db-wal"), Call("Glob", pattern="*")]
    events = await events_of(calls, store="sqlite:///log.db", permission_mode="bypassPermissions")
    database, wal, listing = (result.text for result in of("tool_result", events))
    assert "off limits" in database
    assert "off limits" in wal
    assert "a.txt" in listing
    assert "log.db" not in listing
