"""Every view, in both themes and at phone width. The screenshots go to the test's temporary folder."""

from pprint import pformat

import pytest

from tests.page.browser import overflowing, serious_findings
from tests.page.conftest import visit
from tests.page.scenes import populate

pytestmark = pytest.mark.slow


@pytest.mark.timeout(240)
async def test_no_view_has_a_serious_finding_or_is_wider_than_the_screen(page, rt, model, work, tmp_path):
    faults = {}
    views = await populate(rt, model, work)
    for look, scheme, width in (("light", "light", 1280), ("dark", "dark", 1280), ("phone", "light", 375)):
        await page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        await page.set_viewport_size({"width": width, "height": 800})
        for name, to in views.items():
            await visit(page, to)
            await page.locator(".markdown > .plain:not(:empty), .spinner").first.wait_for(state="detached")
            await page.screenshot(path=tmp_path / f"{look}-{name}.png")
            failed = await page.get_by_role("alert").filter(has_text="Try again").all_inner_texts()
            if found := failed + await overflowing(page) + await serious_findings(page):
                faults[look, name] = found
    assert not faults, pformat(faults, width=200)
