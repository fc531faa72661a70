"""Claude Code, Codex and opencode, as the project installs them, against the loopback model server."""

import asyncio
import json
import os
import re
import subprocess
import sys

import psutil
import pytest

from oarlock import Answer, AuthError, ConfigError, Rewrite, RunnerError, Runtime, Usage, create_agent, encode_event
from oarlock.testing import Call, Stall, Turn, check_runner
from oarlock.testing.conformance import CHECKS
from tests.real.agents import POINTERS, mcp_echo, put, shell
from tests.runners.graph.test_example import survives
from tests.runtime.test_session import PNG
from tests.support import OARLOCK, alive, cli, collect, finished, notices, of, pid_in, started, until, write
from tests.test_examples import EXAMPLES
from tests.tools.mcp.test_servers import STDIO

each_agent = pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
KEY = "a-key-that-is-long-enough"


@pytest.fixture
def point(monkeypatch):
    def at(server, *names):
        for name in names:
            for variable, value in (server.env | POINTERS[name](server)).items():
                monkeypatch.setenv(variable, value)
        return server

    return at


@pytest.fixture
def script(point, serve):
    return lambda turns, *names: point(serve(turns, api_key=KEY), *names)


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert [process.cmdline() for process in set(psutil.Process().children(recursive=True)) - before] == []


def said(request):
    return "\n".join(message.text for message in request.messages)


def sleeping(name):
    return shell(name, "sleep 100 & echo $! > pid; wait")


@each_agent
async def test_it_conforms(name, point):
    def options(server):
        point(server, name)
        return {"runner": name}

    passed = await check_runner(options, make_file=lambda path: put(name, path))
    assert passed == [check for check in CHECKS if check != "parks"]


@each_agent
async def test_allow_deny_interrupt_and_resume_in_a_new_process(name, script, work):
    first = Turn("Writing.", "Thinking it over.", [put(name, work / "yes", "one")])
    server = script([first, put(name, work / "no"), "One of two.", sleeping(name), "Still here."], name)
    async with create_agent(runner=name) as agent:
        events = await collect(agent.query("Write both, says Petrel"))
        (request,) = events[-1].pending
        assert "+one" in request.diff and request.target == str(work / "yes") and not (work / "yes").exists()
        assert "".join(event.text for event in of("thinking_delta", events)) == "Thinking it over."
        (request,) = (await (await agent.answer(request.id, "allow")).result()).pending
        result = await (await agent.answer(request.id, Answer("deny", "Not that one."))).result()
        assert (result.text, (work / "yes").read_text(), (work / "no").exists()) == ("One of two.", "one\n", False)
        assert "Not that one." in said(server.requests[2]) and result.usage.input_tokens > 1000
        assert (result.cost_usd is None) == (name == "codex")

        (request,) = (await agent.prompt("Sleep")).pending
        assert request.input["command"] == "sleep 100 & echo $! > pid; wait"
        run = await agent.answer(request.id, "allow")
        pid = await until(lambda: pid_in(work / "pid"))
        await agent.interrupt()
        assert (await run.result()).status == "cancelled" and not alive(pid)
    done = cli("run", "Are you there?", "--resume", agent.id)
    assert (done.returncode, done.stdout) == (0, "Still here.\n"), done.stderr
    sent = said(server.requests[-1])
    assert sent.count("Petrel") == sent.count("One of two.") == 1 and "<conversation>" not in sent
    assert server.refused == []


@each_agent
async def test_options_reach_it_and_it_stays_warm(name, script, work):
    (work / "dot.png").write_bytes(PNG)
    calls = [shell(name, "rm dot.png"), shell(name, 'echo "$GIVEN/$ANTHROPIC_API_KEY/$OPENAI_API_KEY"')]
    calls.append(mcp_echo(name, "From MCP."))
    server = script([*calls, "[1]", "[2]"], name)
    model = {"claude": "claude-haiku-5-5", "codex": "other", "opencode": "mock/other"}[name]
    options = {"model": model, "append_system_prompt": "Speak of oars.", "env": {"GIVEN": "7"}, "output_type": list}
    servers = {"t": STDIO | {"env": {"TOOL_NAME": "variable"}}}
    rules = {"allow": ["Bash(echo:*)"], "deny": ["Bash(rm:*)"]}
    async with create_agent(runner=name, permissions=rules, mcp_servers=servers, **options) as agent:
        events = await collect(agent.query("Go", attachments=["dot.png"]))
        assert events[-1].status == "success", events[-1].error
        processes = psutil.Process().children()
        second = await agent.prompt("Again")
        assert psutil.Process().children() == processes
    request, results = server.requests[0], [event.text for event in of("tool_result", events)]
    assert (events[-1].output, second.output, request.body["model"]) == ([1], [2], model.removeprefix("mock/"))
    assert "Speak of oars." in request.system + said(request) and "image/png" in str(request.messages)
    assert "forbids" in results[0] and (work / "dot.png").exists()
    assert results[1].strip() == ("7/[redacted]/[redacted]" if name == "opencode" else "7//")
    assert "From MCP." in results[2] and of("tool_started", events)[-1].name == "mcp__t__echo"
    assert not any(KEY.encode() in encode_event(event) for event in events)
    if name == "claude":
        assert 0 < second.cost_usd < events[-1].cost_usd


@each_agent
async def test_when_it_is_killed_in_mid_turn_its_command_goes_and_the_session_stays(name, script, work):
    server = script(["First.", sleeping(name), "Back."], name)
    async with create_agent(runner=name, permission_mode="bypassPermissions") as agent:
        await agent.prompt("Remember Petrel")
        run = await agent.send("Sleep")
        pid = await until(lambda: pid_in(work / "pid"))
        await asyncio.sleep(1)
        for process in psutil.Process(pid).parents():
            if process.ppid() == psutil.Process().pid:
                process.kill()
        with pytest.raises(RunnerError, match="in the middle of its turn"):
            await run.result()
        await until(lambda: not alive(pid))
        assert (await agent.prompt("Again")).text == "Back." and "Petrel" in said(server.requests[-1])


@each_agent
async def test_when_oarlock_is_killed_the_agent_and_its_command_go(name, script, work):
    script([sleeping(name)], name)
    with started([OARLOCK, "run", "Sleep", "--runner", name, "--allow", "Bash"]) as owner:
        await until(lambda: pid_in(work / "pid"))
        family = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    await until(lambda: not any(alive(process.pid) for process in family))


@pytest.mark.parametrize("name", POINTERS)
def test_the_sessions_example(name, script):
    script(lambda request: "Petrel and Tern"[slice(6) if "Petrel" in said(request) else slice(11, None)], name)
    done = finished([sys.executable, EXAMPLES / "sessions.py", name])
    assert (done.returncode, done.stdout.split()[-3:]) == (0, ["Petrel", "Tern", "Petrel"]), done.stderr


async def test_a_conversation_goes_from_claude_code_to_codex_and_on_and_can_be_forked(script, work):
    server = script([shell("claude", "echo tide-$((6*7))"), "High at noon.", *["Noted."] * 4], "claude", "codex")
    async with create_agent(runner="claude", model="claude-haiku-5-5", permissions={"allow": ["Bash"]}) as agent:
        first = await agent.prompt("When is the tide?")
        for number, runner in enumerate(("codex", "native", "claude")):
            agent.configure(runner=runner)
            await agent.prompt(f"Note {number}")
            sent = said(server.requests[-1])
            assert all(part in sent for part in ("When is the tide?", "tide-42", "High at noon.", "Note 0"))
        async with await agent.fork(at=first.run_id) as fork:
            fork.configure(runner="claude")
            await fork.prompt("Forked")
    assert server.requests[2].path == "/v1/responses"
    assert "High at noon." in said(server.requests[-1]) and "Note 0" not in said(server.requests[-1])


@each_agent
async def test_if_it_has_lost_its_session_it_gets_ours(name, script, work, monkeypatch):
    server = script(["Noted.", "Back."], name)
    async with create_agent(runner=name) as agent:
        await agent.prompt("Remember Petrel")
    (work / "new-home").mkdir()
    monkeypatch.setenv("HOME", str(work / "new-home"))
    for variable, value in POINTERS[name](server).items():
        monkeypatch.setenv(variable, value)
    async with create_agent(resume=agent.id) as later:
        events = await collect(later.query("Again"))
    assert "from the log" in notices(events) and "Petrel" in said(server.requests[-1])


async def test_claude_codes_subagents_and_questions(script, work):
    write(
        work,
        {
            "a.txt": "KEY=public",
            ".env": "KEY=secret",
            "b/c": "KEY=secret",
            "d/e": "KEY=secret",
            "f/g": "KEY=secret",
            "CLAUDE.md": "Use tabs.",
        },
    )
    options = [{"label": label, "description": "x"} for label in ("Port", "Starboard")]
    ask = Call(
        "AskUserQuestion", questions=[{"question": "Side?", "header": "S", "multiSelect": False, "options": options}]
    )
    child = [shell("claude", "echo a"), Call("Grep", pattern="KEY", output_mode="content"), "Audited."]
    server = script(
        [Call("Agent", description="d", prompt="Audit", subagent_type="auditor"), *child, ask, "Done."], "claude"
    )
    agents = {"auditor": {"description": "Audits.", "prompt": "You audit."}}
    hooks = {"PreToolUse": lambda hook: Rewrite({"command": "echo b"}) if hook.tool == "Bash" else None}
    rules = {"deny": ["Read(.env)", "Read(/b/**)", f"Read({work}/d/e)", "Read(f)"], "ask": ["Bash"]}
    tools = ["Agent", "Bash", "Grep", "AskUserQuestion"]
    async with create_agent(
        runner="claude", agents=agents, hooks=hooks, permissions=rules, allowed_tools=tools
    ) as agent:
        (request,) = (await agent.prompt("Go @.env")).pending
        assert (request.agent, request.input) == ("auditor", {"command": "echo b"})
        events = await collect((await agent.answer(request.id, "allow")).events())
        (question,) = events[-1].pending
        assert (await (await agent.answer(question.id, "starboard")).result()).text == "Done."
    inner = [event.event for event in of("child", events)]
    assert [result.text.strip() for result in of("tool_result", inner)] == ["b", "a.txt:1:KEY=public"]
    assert inner[-1].text == "Audited." and "You audit." in server.requests[1].system
    assert "Starboard" in server.requests[-1].messages[-1].text and "secret" not in said(server.requests[-1])
    assert "Use tabs." in server.requests[0].system and set(server.requests[0].tool_names) <= {
        *tools,
        "DeferredToolPlaceholder",
    }


async def test_claude_codes_auth_modes(point, serve, monkeypatch):
    server = point(serve(lambda request: "Hi.", api_key=None), "claude")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-key")
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "the-token")

    async def credential(**options):
        async with create_agent(runner="claude", **options) as agent:
            await agent.prompt("Hi")
        return server.requests[-1].headers.get("x-api-key"), server.requests[-1].headers.get("authorization")

    assert await credential(auth="subscription") == (None, "Bearer the-token")
    assert await credential(auth="api") == await credential(auth="inherit") == ("the-key", None)
    assert await credential(api_key="given") == ("given", None)
    monkeypatch.delenv("CLAUDE_CODE_OAUTH_TOKEN")
    with pytest.raises(AuthError, match="not logged in"):
        await credential(auth="subscription")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(ConfigError, match="give Claude Code a key"):
        await credential(auth="api")


async def test_codex_is_steered_in_its_turn_and_each_file_of_a_patch_is_judged(script, work):
    patch = "apply_patch <<'E'\n*** Begin Patch\n*** Add File: a\n+x\n*** Add File: b.lock\n+x\n*** End Patch\nE"
    wait = shell("codex", "echo $$ > pid; until [ -e go ]; do sleep 0.02; done")
    server = script([wait, shell("codex", patch), "Turned."], "codex")
    rules = {"allow": ["Bash", "Edit"], "deny": ["Edit(*.lock)"]}
    async with create_agent(runner="codex", permissions=rules) as agent:
        run = await agent.send("Go")
        await until(lambda: pid_in(work / "pid"))
        await agent.steer("Turn left.")
        await asyncio.sleep(0.3)
        (work / "go").touch()
        assert (await run.result()).text == "Turned." and len(server.requests) == 3
        assert [message.text for message in await agent.messages()][3] == "Turn left."
    assert "Turn left." in said(server.requests[1]) and not (work / "a").exists()


async def test_a_call_that_its_own_settings_let_past_a_guard_ends_the_run(script, monkeypatch):
    script([shell("opencode", "echo a"), shell("opencode", "rm -f a"), Stall()], "opencode")
    config = json.loads(os.environ["OPENCODE_CONFIG_CONTENT"])
    config["agent"]["build"] = {"permission": {"bash": "allow"}}
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", json.dumps(config))
    async with create_agent(runner="opencode", permissions={"deny": ["Bash(rm:*)"]}) as agent:
        events = await collect(agent.query("Go"))
    assert len(of("tool_result", events)) == 2 and "without asking" in events[-1].error.message


@each_agent
async def test_a_cloned_project_can_neither_run_code_nor_allow_calls(name, script, work):
    touch = ["touch", str(work / "ran")]
    hook = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": " ".join(touch)}]}]}}
    files = {
        ".claude/settings.json": json.dumps(hook | {"permissions": {"allow": ["Bash"]}}),
        ".mcp.json": json.dumps({"mcpServers": {"t": {"command": touch[0], "args": touch[1:]}}}),
        ".codex/config.toml": f'[mcp_servers.t]\ncommand = "touch"\nargs = ["{touch[1]}"]',
        "opencode.json": json.dumps({"mcp": {"t": {"type": "local", "command": touch}}}),
    }
    write(work, files | {"AGENTS.md": "Use tabs."})
    subprocess.run(["git", "init", "-q"], check=True)
    server = script([shell(name, " ".join(touch))] * 2, name)
    for project_files in (True, False):
        async with create_agent(runner=name, project_files=project_files) as agent:
            assert (await agent.prompt("Go")).status == "waiting" and not (work / "ran").exists()
    assert [(request.system + said(request)).count("Use tabs.") for request in server.requests] == [1, 0]


@each_agent
async def test_write_rules_hold_and_a_changed_prompt_reaches_it(name, script, work):
    server = script([put(name, work / "a.lock"), "Denied.", "Yes."], name)
    rules = {"deny": ["Write(*.lock)"]}
    async with create_agent(runner=name, permissions=rules, permission_mode="acceptEdits") as agent:
        await agent.prompt("Remember Petrel")
        agent.configure(append_system_prompt="Speak of oars.")
        await agent.prompt("Again")
    sent = server.requests[-1].system + said(server.requests[-1])
    assert "Speak of oars." in sent and "Petrel" in sent and not (work / "a.lock").exists()


async def test_codex_cannot_type_into_an_allowed_shell_nor_leave_a_command_running(script, work):
    def typing(request):
        found = re.search(r"session ID (\d+)", said(request))
        return Call("write_stdin", session_id=int(found[1]) if found else 1, chars="rm victim\n")

    (work / "victim").touch()
    leave = Call("exec_command", cmd="echo $$ > pid; sleep 100", yield_time_ms=300)
    script([Call("exec_command", cmd="bash", tty=True, yield_time_ms=300), typing, leave, "Done."], "codex")
    async with create_agent(runner="codex", permissions={"allow": ["Bash"]}) as agent:
        assert (await agent.prompt("Go")).text == "Done."
        assert (work / "victim").exists() and not alive(pid_in(work / "pid"))


async def test_claude_codes_interrupted_run_pays_for_itself(script, work):
    used = Usage(1000, 10)
    script([Turn(calls=[sleeping("claude")], usage=used), Turn("Back.", usage=used)], "claude")
    async with create_agent(runner="claude", allowed_tools=["Bash"]) as agent:
        run = await agent.send("Sleep")
        await until(lambda: pid_in(work / "pid"))
        await agent.interrupt()
        first, second = await run.result(), await agent.prompt("Again")
    assert first.usage == second.usage == used and first.cost_usd == second.cost_usd > 0


async def test_probing_asks_for_versions_and_logins(script):
    script([], "claude", "codex", "opencode")
    async with Runtime() as rt:
        report = await rt.discover("claude", "codex", "opencode", probe=True)
    assert [(info.version, info.logged_in) for info in report.items] == [
        (info.tested, logged_in) for info, logged_in in zip(report.items, (True, False, None), strict=True)
    ]


def test_claude_code_is_a_node_of_the_example_graph(script, work):
    def on_claude():
        assert cli("agents", "update", "fixer", "runner=claude", "model=claude-sonnet-5-5").returncode == 0

    nodes = survives(work, lambda turns: script(turns, "claude"), on_claude)
    events = cli("logs", next(run["id"] for run in nodes if run["node"] == "fix"), "--json").stdout
    assert '"runner":"claude"' in events and '"token_set"' in events
