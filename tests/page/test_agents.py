"""Building agents and graphs in the editor."""

import pytest
from playwright.async_api import expect

from oarlock import AgentSpec
from tests.page.browser import serious_findings
from tests.page.conftest import choose, field, held_until, press, problem_at, refused, say, shown, submit, titled, visit
from tests.page.scenes import EXAMPLE

pytestmark = pytest.mark.slow


async def test_an_agent_is_written_tried_saved_and_brought_back(page, rt, model):
    await visit(page, "/new-agent")
    named = await page.locator("[data-field]").evaluate_all("(all) => all.map(({dataset}) => dataset.field)")
    assert {name.partition(".")[0] for name in named} == set(AgentSpec.__struct_fields__) - {"version", "graph"}

    await rt.agents.save({"name": "taken"})
    for name in ("", "no spaces", "taken"):
        await field(page, "Name").fill(name)
        await press(page, "Save")
        await expect(problem_at(page, "name")).to_be_visible()
        await expect(field(page, "Name")).to_be_focused()
    await field(page, "Name").fill("poet")
    await field(page, "System prompt").fill("Write verse.")
    limits = page.locator("summary", has_text="Limits")
    await limits.click()
    for typed in ("many", "0"):
        await field(page, "Model calls in a run").fill(typed)
        await limits.click()
        await press(page, "Save")
        await expect(problem_at(page, "max_turns")).to_be_visible()
    assert await serious_findings(page) == []
    refused(page, 400, 400, 409, 400)
    await field(page, "Model calls in a run").fill("5")
    await field(page, "Tools").select_option("some")
    await field(page, "Read").check()
    await page.reload()
    await shown(page, "Unsaved changes")

    await press(page, "Try it")
    await say(page, "A line")
    await shown(page.get_by_role("complementary", name="Try it"), "<A line>")
    assert "Write verse." in model.requests[-1].system
    assert "poet" not in [agent.name for agent in await rt.agents.list()]
    await press(page, "Save")
    await titled(page, "poet")
    saved = await rt.agents.get("poet")
    assert saved == AgentSpec(name="poet", version=1, system_prompt="Write verse.", max_turns=5, tools=("Read",))

    await page.locator("summary", has_text="Permissions").click()
    await field(page, "Deny").fill("Bash")
    await shown(page, "Unsaved changes")
    await field(page, "Deny").fill("")
    await expect(page.get_by_text("Unsaved changes")).to_be_hidden()

    await field(page, "System prompt").fill("Write prose.")
    await rt.agents.update("poet", description="From elsewhere")
    await press(page, "Save")
    await press(page, "Save mine as the next version")
    refused(page, 409)
    await shown(page.locator(".heading"), "Version 3")
    await press(page, "Versions")
    await expect(page.locator("details[open] .diff .added")).to_have_text(["+system_prompt: Write prose."])
    await page.locator("summary", has_text="Version 2").click()
    await press(page, "Bring this version back")
    await shown(page.locator(".heading"), "Version 4")
    restored = await rt.agents.get("poet")
    assert (restored.description, restored.system_prompt) == ("From elsewhere", "Write verse.")
    await press(page, "File")
    await shown(page, "max_turns: 5")
    await press(page, "JSON")
    await shown(page, '"max_turns": 5')
    await choose(page, "Delete")
    await submit(page, "Delete")
    await titled(page, "Agents")
    await expect(page.get_by_role("link", name="poet")).to_have_count(0)

    picker = page.locator("[type=file]")
    await picker.set_input_files({"name": "bad.yaml", "mimeType": "text/yaml", "buffer": b"max_turns: many\n"})
    await expect(page.get_by_role("alert")).to_contain_text("bad.yaml")
    refused(page, 400)
    await picker.set_input_files(sorted(EXAMPLE.iterdir()))
    await expect(page.get_by_role("article").filter(has_text="fix-and-review")).to_contain_text("5 nodes")


async def test_a_graph_is_drawn_and_lights_up_node_by_node(page, rt, work):
    async def add(kind, id, **values):
        await press(page, f"Add {kind}")
        for label, value in {"Id": id, **values}.items():
            await field(page, label).fill(value)

    async def states(**wanted):
        for id, state in wanted.items():
            await expect(page.locator(f'[data-node="{id}"]')).to_have_attribute("data-state", state)

    await visit(page, "/new-agent?graph=1")
    await add("command", "first", Command=f"{held_until('one')}; echo yes")
    await add("command", "never", Command="touch never")
    await field(page, "Only if, after first").fill("'no' in")
    await add("command", "second", Command=f"{held_until('two')}; echo built", Input="{{ nodes.nobody.output }}")
    await page.get_by_role("checkbox", name="never").uncheck()
    await page.get_by_role("checkbox", name="first").check()
    await add("tool", "spare")
    await add("gate", "check", Question="Ship it?")
    await field(page, "If it does not pass").select_option("retry")
    await press(page, "Settings")
    await field(page, "Name").fill("shipper")
    await press(page, "Graph")
    await page.get_by_role("checkbox", name="second").check()
    await expect(page.locator(".edge title")).to_have_text(
        [
            "first to never, if 'no' in",
            "first to second",
            "second to spare",
            "spare to check",
            "second to check",
            "check sends work back",
        ]
    )

    # Each save shows one fault, at its field, whichever node was selected.
    mends = {
        "graph.nodes[3].tool": ("Tool", None),
        "graph.nodes[2].input": ("Input", "{{ nodes.first.output }}"),
        "graph.edges[0].condition": ("Only if, after first", "'no' in output"),
    }
    while mends:
        await press(page, "Save")
        name = await page.locator(".field:has(> .problem)").get_attribute("data-field")
        label, mended = mends.pop(name)
        await expect(field(page, label)).to_be_focused()
        await (field(page, label).fill(mended) if mended else press(page, "Remove"))
    refused(page, 400, 400, 400)
    assert await serious_findings(page) == []
    await press(page, "Save")
    await titled(page, "shipper")
    assert [node.id for node in (await rt.agents.get("shipper")).graph.nodes] == ["first", "never", "second", "check"]

    await press(page, "Try it")
    await say(page, "Go")
    await states(first="running", never="", second="", check="")
    (work / "one").touch()
    await states(first="done", never="skipped", second="running", check="")
    await page.locator('[data-node="second"]').click()
    await states(first="done", second="running")
    await page.get_by_role("link", name="Open", exact=True).click()
    await titled(page, "Go")
    (work / "two").touch()
    await states(second="done", check="waiting")
    await press(page, "Allow")
    await states(check="passed")
    assert not (work / "never").exists()
    await page.locator('[data-node="second"]').click()
    await shown(page, "Its parent run")
