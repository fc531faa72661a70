"""Log each edit, and keep the agent at work until the tests pass."""

import subprocess
import sys

from oarlock import Hook, HookInput, query, run_sync


def log(hook: HookInput) -> None:
    print(f"edited {hook.input['file_path']}")


def until_green(hook: HookInput) -> str | None:
    tests = subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=hook.cwd, capture_output=True, text=True)
    return f"The tests fail:\n{tests.stderr}" if tests.returncode else None


events = query(
    "Make the tests pass.",
    permission_mode="acceptEdits",
    hooks={"PostToolUse": Hook(log, matcher="Edit|Write"), "Stop": Hook(until_green, timeout=600)},
)
print(run_sync(events).text)
