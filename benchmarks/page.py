"""`page.py [EVENTS]`: how long the web page takes to open a session of that many events, and how it scrolls."""

import asyncio
import os
import re
import statistics
import subprocess
import sys

from rig import ROOT, only, scratch

sys.path.insert(0, str(ROOT))

from oarlock import Runtime
from oarlock.testing import Call, ScriptedModel, Turn
from tests.page.browser import chromium, new_page

EVENTS = int(sys.argv[1]) if sys.argv[1:] else 10_000
SAMPLES, FRAMES, PIXELS = 5, 600, 120
TEXT = (
    "The **next** thing to check is in `auth.py`:\n\n- the expiry\n- the signature\n\n```python\nok = valid(t)\n```\n"
)
SHOWN = """() => document.querySelector(".reply:nth-last-child(2) .rendered")?.textContent.includes("That is all")
    && performance.now()"""
SCROLL = """async ([frames, pixels]) => {
    const box = document.querySelector(".scroller"), gaps = [];
    let last = await new Promise(requestAnimationFrame);
    while (gaps.length < frames) {
        box.scrollTop -= pixels;
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return [gaps, document.querySelectorAll(".entries > *").length];
}"""


def lookup(n: int) -> str:
    """Look something up."""
    return f"line {n} of the result\n" * 90


async def fill():
    async with Runtime() as rt:
        session, last = await rt.open(tools=[lookup], context_window=10**9), None
        while last is None or last.seq < EVENTS:
            steps = [Turn(TEXT, "Where next?", [Call("lookup", n=n)]) for n in range(20)]
            session.configure(model=ScriptedModel([*steps, f"{TEXT}\nThat is all."]))
            last = await session.prompt("Go on")
        return session.id, last.seq


async def measure(url, id):
    opened = []
    async with chromium() as browser:
        for _ in range(SAMPLES):
            page = await new_page(browser)
            await page.goto(f"{url}/#/chat/{id}")
            opened.append(await (await page.wait_for_function(SHOWN)).json_value() / 1000)
            if len(opened) < SAMPLES:
                await page.close()
        gaps, drawn = await page.evaluate(SCROLL, [FRAMES, PIXELS])
        assert not page.errors and drawn > 500, (page.errors, drawn)
    return statistics.median(opened), sorted(gaps)


async def main():
    id, events = await fill()
    command = [sys.executable, "-m", "oarlock", "serve", "--port", "0", "--no-auth"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            opened, gaps = await measure(re.search(r"http://\S+", server.stderr.readline())[0], id)
        finally:
            server.terminate()
    print(f"\n| the page, on a session of {events:,} events | |\n| --- | --- |")
    print(f"| from an empty cache to its last answer, s | {opened:.2f} |")
    frames = f"{gaps[FRAMES // 2]:.0f}, {gaps[FRAMES * 95 // 100]:.0f} and {gaps[-1]:.0f}"
    print(f"| a frame while scrolling back at {PIXELS} px a frame: median, 95th percentile and worst, ms | {frames} |")


with scratch() as folder:
    only({"HOME": folder, "OARLOCK_HOME": folder, "PATH": os.environ["PATH"]})
    os.chdir(folder)
    asyncio.run(main())
