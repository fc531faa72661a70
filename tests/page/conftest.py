"""A real server, and a browser that was signed in the way `oarlock open` does it."""

import asyncio

import pytest
from playwright.async_api import expect

from oarlock import connect
from tests.page.browser import chromium, new_page
from tests.server.conftest import model, server, start  # noqa: F401
from tests.support import cli

expect.set_options(timeout=15_000)


@pytest.fixture
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture
async def rt(server):  # noqa: F811
    async with connect(server.url) as remote:
        yield remote


async def link_to(served, *what):
    done = await asyncio.to_thread(cli, "open", "--port", served.port, "--no-browser", *what)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
async def page(browser, server):  # noqa: F811
    """A test that causes an error in the console takes it out of `page.errors`."""
    page = await new_page(browser)
    await page.goto(await link_to(server))
    await expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    yield page
    assert page.errors == []
    assert [url for url in page.requested if not url.removeprefix("blob:").startswith(server.url)] == []


async def visit(page, to):
    """Returns once the view is drawn."""
    await page.evaluate("document.querySelector('main').replaceChildren()")
    go = "(to) => import('./assets/core/router.js').then(({go}) => go(to))"
    await page.evaluate(go, to)
    await page.locator("main h1").first.wait_for()


def press(scope, name):
    return scope.get_by_role("button", name=name, exact=True).click()


async def say(page, text):
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")


def refused(page, *statuses):
    """The browser logs each answer that is an error. These were asked for."""
    assert [error.partition("status of ")[2][:3] for error in page.errors] == list(map(str, statuses)), page.errors
    page.errors.clear()
