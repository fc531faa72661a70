"""Answering requests by key."""

import pytest
from playwright.async_api import expect

from oarlock.testing import Call
from tests.page.browser import serious_findings
from tests.page.conftest import ended, press, shown, titled, visit

pytestmark = pytest.mark.slow


async def test_each_kind_of_request_is_answered_by_keys_and_never_by_a_key_meant_for_another(page, rt, model, work):
    async def command(name):
        model.play(Call("Bash", command=f"touch {name}"))
        return (await rt.run({}, f"Make {name}")).run_id

    async def question(text, **more):
        return (await rt.run({"graph": {"nodes": [{"id": "ask", "question": text, **more}]}}, text)).run_id

    async def keys(*names):
        for name in names:
            await page.keyboard.press(name)

    def selected(text):
        return expect(page.locator(".request.selected")).to_contain_text(text)

    once = await command("once")
    await selected("touch once")
    always, denied, explained = [await command(name) for name in ("always", "denied", "explained")]
    one = await question("Which one?", options=["red", "green"])
    several = await question("Which ones?", options=["red", "green", "blue"], multiple=True)
    free = await question("Why?")
    await expect(page).to_have_title("(7) Inbox · Oarlock")
    await expect(page.get_by_role("link", name="Inbox 7")).to_be_visible()
    assert await serious_findings(page) == []

    await keys("j", "j", "k", "s")
    await selected("touch denied")
    await keys("d")
    await selected("touch explained")
    await keys("r")
    await page.keyboard.type("ask dad 1st\n")
    await selected("Which one?")
    await keys("2")
    await selected("Which ones?")
    await keys("a")
    await shown(page, "Tick at least one first.")
    await keys("1", "2", "3", "2", "a")
    await selected("Why?")
    await keys("r", "Enter")
    await shown(page, "Write an answer first.")
    await page.keyboard.type("as said\n")
    await selected("touch once")
    await keys("a")
    await shown(page, "Nothing is waiting for you")
    await expect(page).to_have_title("Inbox · Oarlock")
    runs = {id: await ended(rt, id) for id in (once, always, denied, explained, one, several, free)}
    assert sorted(file.name for file in work.iterdir()) == ["always", "once"]
    answers = [event.answer for id in list(runs)[:4] async for event in rt.events(id) if event.type == "request_closed"]
    assert [(answer.decision, answer.text) for answer in answers] == [
        ("allow", ""),
        ("allow_session", ""),
        ("deny", ""),
        ("deny", "ask dad 1st"),
    ]
    assert (runs[one].text, runs[free].text) == ("green", "as said")
    assert [colour in runs[several].text for colour in ("red", "green", "blue")] == [True, False, True]

    # The next request may be in the list already, or come just after the list has emptied.
    for waiting in (True, False):
        first = await command("first")
        await shown(page, "touch first")
        await keys("j")
        await selected("touch first")
        second = waiting and await command("second")
        await rt.cancel(first)
        await expect(page.get_by_text("touch first")).to_have_count(0)
        second = second or await command("second")
        await shown(page, "touch second")
        await keys("a", "j", "d")
        await ended(rt, second)
        assert not (work / "second").exists()
        await shown(page, "Nothing is waiting for you")

    doubled = await command("doubled")
    await page.get_by_role("button", name="Allow", exact=True).hover()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await press(page, "Deny")
    await ended(rt, doubled)
    assert not (work / "doubled").exists()

    await command("older")
    await command("linked")
    linked = (await rt.pending())[1]
    await visit(page, f"/inbox/{linked.id}")
    await selected("touch linked")
    await keys("o")
    await titled(page, "Make linked")
    await press(page, "Deny")
    await expect(page).to_have_title("(1) Make linked · Oarlock")
    await visit(page, f"/inbox/{linked.id}")
    await shown(page, "That request is no longer open.")
    await expect(page.locator(".request.selected")).to_have_count(0)
