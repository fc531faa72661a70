"""Our classes against those of the pinned real package."""

import dataclasses
import inspect
from pathlib import Path

import claude_agent_sdk as theirs
import pytest

import oarlock.compat.claude_agent_sdk as ours
from oarlock.compat.claude_agent_sdk.options import REFUSED

SUPPORTED = (
    *("tools", "allowed_tools", "disallowed_tools", "system_prompt", "mcp_servers", "strict_mcp_config"),
    *("permission_mode", "can_use_tool", "hooks", "sandbox", "settings", "setting_sources", "skills", "agents"),
    *("continue_conversation", "resume", "session_id", "fork_session", "resume_session_at", "max_turns"),
    *("max_budget_usd", "model", "fallback_model", "betas", "max_thinking_tokens", "thinking", "effort"),
    *("output_format", "cwd", "add_dirs", "env", "extra_args", "include_partial_messages", "forward_subagent_text"),
    *("verbatim_prompts", "enable_file_checkpointing"),
)
#: They concern the subprocess; or what is so in any case, or comes only with an option that is refused.
WITHOUT_EFFECT = (
    *("cli_path", "max_buffer_size", "debug_stderr", "stderr", "client_app", "wait_for_background_agents"),
    *("session_store_flush", "load_timeout_ms", "ask_when_auto_mode_cannot_check"),
)

DOCS = (Path(__file__).parents[2] / "docs" / "claude-agent-sdk.md").read_text()


def fields(kind):
    def default(field):
        return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()

    return [(field.name, field.name == "debug_stderr" or default(field)) for field in dataclasses.fields(kind)]


def test_each_of_its_options_is_classed_once_and_is_in_the_docs():
    names = sorted(name for name, _ in fields(theirs.ClaudeAgentOptions))
    assert sorted([*SUPPORTED, *WITHOUT_EFFECT, *REFUSED]) == names
    assert [name for name in names if f"`{name}`" not in DOCS] == [] and f"version {theirs.__version__}." in DOCS
    assert ours.__version__ == theirs.__version__


def test_the_classes_have_its_fields_and_the_client_its_methods():
    shared = [name for name in ours.__all__ if dataclasses.is_dataclass(getattr(ours, name))]
    for name in shared:
        assert fields(getattr(ours, name)) == fields(getattr(theirs, name, None) or getattr(theirs.types, name)), name
    assert len(shared) > 20
    assert [name for name in ours.__all__ if not (hasattr(theirs, name) or hasattr(theirs.types, name))] == [
        "UnsupportedError"
    ]
    for name, method in inspect.getmembers(theirs.ClaudeSDKClient, inspect.isfunction):
        if not name.startswith("_") or name == "__init__":
            own = getattr(ours.ClaudeSDKClient, name)
            assert list(inspect.signature(own).parameters) == list(inspect.signature(method).parameters), name


@pytest.mark.parametrize(
    ("given", "named"),
    [
        *(({name: ["x"]}, name) for name in REFUSED),
        ({"permission_mode": "auto"}, "auto"),
        ({"extra_args": {"bare": None}}, "bare in extra_args"),
        ({"tools": ["Read", "CronCreate"]}, "CronCreate in tools"),
        ({"settings": '{"hooks": {}}'}, "hooks in settings"),
        ({"sandbox": {"enabled": True, "network": {"allowedDomains": ["a.example"]}}}, "allowedDomains"),
        ({"sandbox": {"enabled": True, "filesystem": {"denyRead": ["~"]}}}, "denyRead"),
        ({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, "CLAUDE_CODE_USE_BEDROCK"),
        ({"agents": {"a": ours.AgentDefinition("d", "p", permissionMode="plan")}}, "permissionMode in the agent a"),
        ({"hooks": {"FileChanged": [ours.HookMatcher()]}}, "FileChanged"),
        ({"output_format": {"type": "xml"}}, "output_format"),
    ],
)
async def test_what_cannot_be_honoured_raises_and_names_itself(given, named):
    with pytest.raises(ours.UnsupportedError, match=named):
        await ours.ClaudeSDKClient(ours.ClaudeAgentOptions(**given)).connect()
