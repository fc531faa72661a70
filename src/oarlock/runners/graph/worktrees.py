"""Git worktrees for the nodes of one run. The branches stay, and the folders go when the run has ended."""

import asyncio
import fcntl
import os
import shutil
from pathlib import Path

from oarlock.protocol.errors import GraphError
from oarlock.runners.contract import RunContext
from oarlock.tools.process import find_program, run_process
from oarlock.tools.threads import Stop, in_stoppable_thread, in_thread

GIT_SECONDS = 600
#: A node may have written a hook, and it must not run outside the node's own guards.
_INERT = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "commit.gpgSign=false")


class Worktrees:
    """A worktree is known by its name. Each method may be repeated after a crash."""

    def __init__(self, ctx: RunContext, run_id: str) -> None:
        self._ctx, self._run_id, self._lock = ctx, run_id, asyncio.Lock()
        self._folder = Path(ctx.agent.policy.home, "worktrees", run_id)

    def branch(self, name: str) -> str:
        return f"oarlock/{self._run_id[4:12]}-{name}"

    async def enter(self, name: str, base: str | None) -> str:
        """The working directory in it. A new one starts from the worktree `base`, or else from HEAD."""
        path, branch = self._folder / name, self.branch(name)
        async with self._lock:
            inside = await self._git("rev-parse", "--show-prefix")
            if not self._is_whole(name):
                await self._drop(name)
                start = [] if await self._git("branch", "--list", branch) else ["--no-track", "-b", branch]
                source = (self.branch(base) if base else "HEAD") if start else branch
                await self._git("worktree", "add", *start, str(path), source)
                # Noted before any node runs, as a node could point the worktree's .git elsewhere.
                self._marker(name).write_text(await self._git("-C", str(path), "rev-parse", "--absolute-git-dir"))
        (path / inside).mkdir(parents=True, exist_ok=True)
        return str(path / inside)

    async def commit(self, name: str, message: str) -> None:
        async with self._lock:
            if not self._is_whole(name):
                return
            path = str(self._folder / name)
            here = ("-C", path, "--git-dir", self._marker(name).read_text(), "--work-tree", path)
            await self._git(*here, "add", "--all")
            if await self._git(*here, "diff", "--cached", "--name-only", "--no-ext-diff"):
                named = all([await self._git("config", "--default=", f"user.{part}") for part in ("name", "email")])
                author = () if named else ("-c", "user.name=Oarlock", "-c", "user.email=oarlock@localhost")
                await self._git(*here, *author, "commit", "--message", message)
            # The node may have changed to a branch of its own.
            await self._git(*here, "update-ref", f"refs/heads/{self.branch(name)}", "HEAD")

    async def remove_all(self, *, keep_work: bool) -> None:
        for name in sorted(path.stem for path in self._folder.glob("*.gitdir")):
            if keep_work:
                await self.commit(name, "Keep unfinished work")
            self._marker(name).unlink()
            await self._drop(name)
        await in_thread(shutil.rmtree, self._folder, True)

    def _is_whole(self, name: str) -> bool:
        """Someone may have removed it while the run waited."""
        marker = self._marker(name)
        return marker.exists() and os.path.isdir(marker.read_text()) and (self._folder / name / ".git").exists()

    def _marker(self, name: str) -> Path:
        return self._folder / f"{name}.gitdir"

    async def _drop(self, name: str) -> None:
        await in_thread(shutil.rmtree, path := self._folder / name, True)
        if f"worktree {path}" in (await self._git("worktree", "list", "--porcelain")).splitlines():
            await self._git("worktree", "remove", "--force", "--force", str(path))

    async def _git(self, *args: str) -> str:
        cwd, home, output = self._ctx.cwd, Path(self._ctx.agent.policy.home), list[bytes]()
        # Inside a git hook, these would point every command at the caller's own index.
        env = {k: v for k, v in self._ctx.agent.env.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
        if (git := find_program("git", env)) is None:
            raise GraphError("A worktree needs git, which is not on PATH.")

        def run(stop: Stop) -> int | None:
            argv = [git, *_INERT, *args]
            home.mkdir(0o700, parents=True, exist_ok=True)
            with open(home / "worktrees.lock", "w") as lock:
                # Git reads every worktree's files for many commands, and fails on one that is half made.
                fcntl.flock(lock, fcntl.LOCK_EX if args[0] == "worktree" else fcntl.LOCK_SH)
                return run_process(
                    argv, cwd=cwd, env=env, stdin=None, seconds=GIT_SECONDS, on_output=output.append, stop=stop
                )

        code = await in_stoppable_thread(run)
        text = os.fsdecode(b"".join(output)).removesuffix("\n")
        if code != 0:
            need = "A worktree needs a git repository with a commit" if args[0] == "rev-parse" else "A worktree failed"
            raise GraphError(f"{need}. In {cwd} git says: {text[-500:]}")
        return text
