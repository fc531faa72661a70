"""Every program in examples/, as a process of its own against the loopback server."""

import json
import runpy
import sys
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from oarlock.cli.demo import FILES
from oarlock.testing import Call
from tests.support import finished, write

EXAMPLES = Path(__file__).parents[1] / "examples"
READ = Call("Read", file_path="auth.py")
FIX = Call("Edit", file_path="auth.py", old_string="] < now", new_string="] > now")


def last(request):
    return "|".join(block.text for block in request.messages[-1].content)


def first(request):
    return request.messages[0].text


#: What the model does, and what the program must then print.
CASES = {
    "one_shot": ([Call("Glob", pattern="a*"), last], ["auth.py\n", "cost in dollars: 0."]),
    "streaming": ([READ, FIX, "Fixed it."], ["[Edit] auth.py\nFixed it.\nsuccess, session ses_"]),
    "multi_turn": (["auth.py", first], ["auth.py\nWhich file checks tokens?\n"]),
    "read_only_review": ([[Call("Read", file_path=".env"), FIX], last], ["forbids", "no tool named 'Edit'"]),
    "custom_tool": ([Call("in_stock", item="Oar"), last], ["12\n"]),
    "mcp_server": ([Call("mcp__units__knots_to_kmh", knots=10), last], ["18.5\n"]),
    "subagent": (
        [Call("Agent", prompt="Go", subagent_type="auditor"), READ, "One.", last],
        ["auditor: Read auth.py\nOne."],
    ),
    "can_use_tool": ([[FIX, Call("Write", file_path="a.md", content="")], last], ["Only Markdown", "Created a.md"]),
    "hooks": (["Too early.", FIX, "Green."], ["edited auth.py\nGreen.\n"]),
    "structured_output": (['{"faults": [{"path": "auth.py", "line": 3, "why": "reversed"}]}'], ["auth.py:3 reversed"]),
    "sessions": (lambda request: first(request)[18:].partition(".")[0], ["Petrel\nTern\nPetrel\n"]),
    "timekeeper": ([Call("clock"), last], ["timekeeper@1 called clock, and said: 20"]),
    "resume": (["Noted.", first], ["My boat is called Petrel.\n"]),
}


def run(path, *args):
    done = finished([sys.executable, "-W", "error", path, *args])
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(
    "path", sorted({*EXAMPLES.glob("*.py")} - {EXAMPLES / "web_app.py"}), ids=lambda path: path.stem
)
def test_example(path, serve, work):
    script, expected = CASES[path.stem]
    write(work, FILES)
    serve(script)
    printed = run(path, run(path).strip()) if path.stem == "resume" else run(path)
    assert [part for part in expected if part not in printed] == [], printed


def test_the_web_app_refunds_after_an_approval_that_comes_after_a_restart(serve):
    serve([Call("refund", order=7), last, first])

    def started():
        return TestClient(runpy.run_path(str(EXAMPLES / "web_app.py"))["app"], headers={"x-user": "u1"})

    def result(response):
        assert "Help a customer" not in response.text
        return json.loads(response.text.splitlines()[-1])

    with started() as web:
        waiting = result(web.post("/chat", content="Refund order 7"))
    with started() as web:
        (asked,) = web.get("/approvals").json()
        assert (waiting["status"], asked["user"]) == ("waiting", "u1")
        assert result(web.post(f"/approvals/{asked['id']}"))["text"] == "Order 7 of u1 is refunded."
        assert web.post(f"/approvals/{asked['id']}").json() == {"error": "request_closed"}
        again = f"/chat?session={waiting['session_id']}"
        for path in (again, "/chat?session=ses_unknown"):
            assert web.post(path, content="Hi", headers={"x-user": "u2"}).json() == {"error": "not_found"}
        assert result(web.post(again, content="What did I ask?"))["text"] == "Refund order 7"
