"""A store with something in every view, and the address of each view."""

from pathlib import Path

from oarlock import Usage
from oarlock.testing import Call, Turn
from tests.support import write

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "fix-and-review"
AUTH = "import time\n\n\ndef is_valid(token):\n    return token.signed and token.expires_at\n"
TEST = "import unittest\n\n\nclass Auth(unittest.TestCase):\n    def test_expiry(self):\n        import auth\n"
FIX = {"old_string": "token.expires_at", "new_string": "token.expires_at > time.time()"}
ANSWER = """`is_valid` only checked that a token **has** an expiry. It now compares that with the clock.

| check | before | after |
| --- | --- | --: |
| expired token | accepted | refused |

```python
return token.signed and token.expires_at > time.time()
```
"""


async def populate(rt, model, work):
    write(work, {"auth.py": AUTH, "test_auth.py": TEST})
    await rt.agents.load(*sorted(EXAMPLE.iterdir()))
    await rt.agents.update("reviewer", model="fast", max_daily_usd=5)
    await rt.secrets.set("GITHUB_TOKEN", "a-value-for-the-tests")
    await rt.memory.set("project", "deploys", "Deploys go out on Tuesdays, from the release branch.")
    await rt.memory.set("project", "owners", {"auth": "platform team", "billing": "payments team"})
    await rt.schedules.create("news", agent="researcher", cron="0 7 1 1 *", input="What changed in HTTP/3?")

    def costly(text="", *calls, thinking=""):
        return Turn(text, thinking, calls, usage=Usage(9000 + 40 * len(text), 120 + len(text)))

    read, edit = Call("Read", file_path="auth.py"), Call("Edit", file_path="auth.py", **FIX)
    model.play(costly("", read), costly("", edit), costly("Compared the expiry with the clock, in auth.py."))
    model.play(costly("No faults."), costly("No faults."))
    graph = await rt.run("fix-and-review", "Expired tokens are accepted")
    model.play(costly("HTTP/3 now carries a third of the web's requests."))
    first = await rt.run("summarizer", "Summarise the state of HTTP/3")
    model.play(costly("A third of the web's requests use HTTP/3."))
    second = await (await rt.runs.rerun(first.run_id, model="fast")).result()
    model.play(Call("AskUserQuestion", questions=[{"question": "Deploy where?", "options": ["staging", "production"]}]))
    await rt.run({}, "Deploy the release")

    write(work, {"auth.py": AUTH})
    session = await rt.open(permission_mode="acceptEdits")
    task = Call("Agent", description="Find the callers", prompt="Who calls is_valid?")
    model.play(costly("I will read the check first.", read, thinking="The expiry may never be compared."))
    model.play(costly("", task), costly("", Call("Grep", pattern="is_valid")), costly("Only auth.py has it."))
    model.play(costly("", edit), costly(ANSWER))
    done = await session.prompt("Expired tokens are accepted. Find and fix the bug.")
    model.play(costly("", Call("Bash", command="python3 -m unittest -v")))
    await session.prompt("Now run the tests.")
    model.play(
        costly("", Call("Write", file_path="CHANGES.md", content="# Changes\n\n- Expired tokens are refused.\n"))
    )
    await rt.run({}, "Start a list of changes")
    return {
        **{name: f"/{name}" for name in ("inbox", "runs", "agents", "cost", "tools", "runners", "models")},
        **{name: f"/{name}" for name in ("memory", "secrets", "schedules", "embedding", "new-agent")},
        "new-chat": "/chat",
        "chat": f"/chat/{done.session_id}",
        "graph-chat": f"/chat/{graph.session_id}",
        "run": f"/runs/{done.run_id}",
        "graph-run": f"/runs/{graph.run_id}",
        "compare": f"/runs/{first.run_id}/compare/{second.run_id}",
        "agent": "/agents/reviewer",
        "versions": "/agents/reviewer?tab=versions",
        "graph": "/agents/fix-and-review",
    }
