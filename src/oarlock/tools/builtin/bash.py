"""Bash: a shell command, with its output streamed and bounded, and its directory kept for the next one."""

import math
import os
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta

from oarlock.protocol.access import Access
from oarlock.protocol.codec import well_formed
from oarlock.protocol.errors import ToolError
from oarlock.tools.arguments import invalid
from oarlock.tools.builtin.base import Arguments, Builtin
from oarlock.tools.builtin.jobs import JOB_TOOLS, start_job
from oarlock.tools.builtin.shell import Output, run_bash
from oarlock.tools.contract import ToolContext, ToolReply
from oarlock.tools.threads import Stop

DEFAULT_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 3_600_000

# The command comes in a nameless file on stdin, so its length is not limited and `pkill -f` does not match the shell.
# The shell appends its last directory to that file: in a trap for `exit`, and at the end in case the trap was replaced.
# It is all one line, so that line numbers in error messages are the command's own.
_REPORT = '{ builtin printf "\\0%s" "${PWD-}" >&97 || :; } 2>/dev/null'
_SHELL = (
    f"IFS= read -r -d '' __command; exec 97<&0 </dev/null; trap '{_REPORT}' EXIT; eval -- \"$__command\"; "
    f'{{ __status=$?; set +xv; }} 2>/dev/null; {_REPORT}; builtin exit "$__status"'
)


class BashArguments(Arguments):
    command: Annotated[str, Meta(min_length=1, description="The command line or script to run.")]
    timeout: Annotated[
        int,
        Meta(ge=0, le=MAX_TIMEOUT_MS, description="In milliseconds. By default 2 minutes; in the background, none."),
    ] = 0
    description: Annotated[str, Meta(description="A few words on what the command is for, kept in the log.")] = ""
    run_in_background: Annotated[bool, Meta(description="Return at once, with an id for BashOutput.")] = False


class Bash(Builtin[BashArguments]):
    description = (
        "Run a bash command and get its stdout and stderr together, with the exit code if it fails. Each call is a new "
        "shell: the directory carries over to the next Bash call (but not to other tools), while variables and "
        "functions do not. There is no terminal and no input, so pass the flags that skip prompts. What you "
        "start with & is killed when the command ends; for a server or a long job, set run_in_background. Prefer the "
        "file and search tools, where you have them, to cat, sed, find and grep."
    )
    arguments = BashArguments

    def parse(self, input: dict[str, Any]) -> BashArguments:
        args = super().parse(input)
        if "\0" in args.command:
            raise invalid("`command` holds a NUL character, which a shell cannot take. Use printf '\\0' to make one")
        return args

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        return Access("execute", self.parse(input).command, place=_folder(ctx))

    def work(self, args: BashArguments, ctx: ToolContext, stop: Stop) -> ToolReply:
        cwd, kept = _folder(ctx), str(ctx.state.get("cwd", ctx.cwd))
        notes = [] if cwd == kept else [f"[{kept} is gone, so the command ran in {cwd}.]"]
        if args.run_in_background:
            seconds = args.timeout / 1000 or math.inf
            with stop.hold():
                id = start_job(ctx, lambda add, stop: _execute(args.command, cwd, ctx, seconds, add, stop)[0])
            return ToolReply("\n".join([f"Started in the background, with id {id}.", *notes]), state=JOB_TOOLS)
        output, timeout = Output(ctx.write), args.timeout or DEFAULT_TIMEOUT_MS
        code, reported = _execute(args.command, cwd, ctx, timeout / 1000, output.add, stop)
        if os.path.isabs(reported) and os.path.realpath(reported) != os.path.realpath(cwd):
            cwd = reported
        if code is None:
            notes.append(f"[Timed out after {timeout} ms, and was killed.]")
        elif code:
            notes.append(f"[Exit code {code}]" if code > 0 else f"[Killed by signal {-code}]")
        text = output.finish()
        if notes:
            text = "\n".join([text.removesuffix("\n"), *notes] if text else notes)
        return ToolReply(
            well_formed(text) or "(no output)", is_error=code != 0, state={} if cwd == kept else {"cwd": cwd}
        )


def _folder(ctx: ToolContext) -> str:
    kept = str(ctx.state.get("cwd", ctx.cwd))
    return kept if os.path.isdir(kept) and os.access(kept, os.X_OK) else str(ctx.cwd)


def _execute(
    command: str, cwd: str, ctx: ToolContext, seconds: float, on_output: Callable[[bytes], object], stop: Stop
) -> tuple[int | None, str]:
    """The exit code, and the folder that the shell ended in."""
    import tempfile

    try:
        with tempfile.TemporaryFile() as file:
            size = file.write(command.encode())
            file.seek(0)
            code = run_bash(_SHELL, cwd, ctx, file, seconds, on_output, stop)
            return code, os.fsdecode(os.pread(file.fileno(), 1 << 16, size).rpartition(b"\0")[2])
    except (OSError, ValueError) as error:
        raise ToolError(well_formed(f"Cannot run the command: {error}.")) from None
