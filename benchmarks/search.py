"""`search.py [SAMPLES]`: Grep and Glob on 50,000 files against ripgrep, and how another run streams meanwhile."""

import asyncio
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from itertools import islice, pairwise
from statistics import median

from rig import ROOT, SCRATCH, only, scratch, table

from oarlock import Runtime
from oarlock.testing import Call, ScriptedModel, Turn

FILES = 50_000
RIPGREP = ROOT / ".cache/real/ripgrep/bin/rg"
PATHS = {"with": str(RIPGREP.parent), "without": ""}
WORDS = ["account", "buffer", "cache", "client", "config", "event", "handler", "index"]
WORDS += ["item", "model", "order", "parse", "queue", "request", "route", "user"]
SUFFIXES = [".py"] * 8 + [".ts"] * 6 + [".go", ".go", ".md", ".json", ".css", ".png"]
IGNORED = "node_modules/\n__pycache__/\n/dist\n*.log\n*.py[cod]\n.env*\n!.env.example\n**/coverage/*.xml\n*~\n"
FILES_ONLY = {"output_mode": "files_with_matches"}
#: What is looked for, the call, ripgrep's arguments, and the lines to expect. Both stop there, as with `head`.
CASES = [
    ("Grep, a word in 20 files", Call("Grep", pattern="rare_marker"), ["-n", "rare_marker"], 20),
    ("Grep, a regex in 200 files", Call("Grep", pattern=r"TODO\(\w+\)"), ["-n", r"TODO\(\w+\)"], 200),
    ("the same, files only", Call("Grep", pattern=r"TODO\(\w+\)", **FILES_ONLY), ["-l", r"TODO\(\w+\)"], 200),
    ("Grep, a common word, the first 250 lines", Call("Grep", pattern="return"), ["-n", "return"], 250),
    ("the same, files only, the first 250", Call("Grep", pattern="return", **FILES_ONLY), ["-l", "return"], 250),
    ("Glob, 100 files", Call("Glob", pattern="**/*.proto"), ["--files", "-g", "*.proto"], 100),
]


def grow(root):
    """A repository of small source files, about eight to a folder, and 5,000 more files that are ignored."""
    rng = random.Random(0)
    shapes = ["def {}_{}({}):", "    {} = self.{}.get({!r})", "    if {}.{} is not {}:", "        return {}({}, {})"]
    shapes += ["    # The {} of each {} goes to its {}.", "    {}.{}({})", ""]
    text = "\n".join(rng.choice(shapes).format(*rng.choices(WORDS, k=3)) for _ in range(50_000)).encode()
    folders = [root]
    while len(folders) < FILES // 8:
        folders.append(rng.choice(folders[: len(folders) // 4 + 1]) / f"{rng.choice(WORDS)}{len(folders)}")
        folders[-1].mkdir()
    for number, folder in enumerate(sorted(rng.choices(folders, k=FILES))):
        start, size = rng.randrange(len(text) // 2), int(rng.lognormvariate(8, 1.1))
        data, suffix = text[start : start + size], rng.choice(SUFFIXES)
        if number % 2500 == 1:
            data, suffix = data + b"\nrare_marker = 1\n", ".py"
        elif number % 250 == 2:
            data, suffix = data + b"\n# TODO(ann): later\n", ".py"
        elif number % 500 == 3:
            suffix = ".proto"
        (folder / f"{rng.choice(WORDS)}_{number}{suffix}").write_bytes(b"\x89PNG\0" * (suffix == ".png") + data)
    (root / ".git").mkdir()
    (root / ".gitignore").write_text(IGNORED)
    for folder in folders[1:51]:
        (folder / ".gitignore").write_text("/generated\n*.tmp\n")
        (ignored := folder / rng.choice(["node_modules", "generated"])).mkdir()
        for number in range(100):
            (ignored / f"{number}.js").write_text("rare_marker")
    os.sync()


def ripgrep(root, arguments, lines):
    started = time.perf_counter()
    argv = [RIPGREP, "--hidden", "-g", "!.git", *arguments]
    with subprocess.Popen(argv, cwd=root, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        found = list(islice(process.stdout, 250))
        process.kill()
    assert len(found) == lines, (arguments, len(found))
    return (time.perf_counter() - started) * 1000


async def oarlock(rt, root, call, lines, path):
    """From `tool_started` to `tool_result`, so with both of their commits."""
    os.environ["PATH"] = path
    session = await rt.open(model=ScriptedModel([call, "Done."]), cwd=root, tools=[call.name])
    events = {event.type: event async for event in session.query("Search")}
    found = [line for line in events["tool_result"].text.split("\n") if not line.startswith("[Cut")]
    assert len(found) == lines, found[-3:]
    return (events["tool_result"].ts - events["tool_started"].ts) * 1000


async def longest_gap(rt, work):
    """Between the deltas that a reader of another run gets until `work` is done. The log joins those of 50 ms."""
    model = ScriptedModel([Turn("word " * 5000, delay=0.01)])
    session, times, task = await rt.open(model=model, tools=[]), [], None
    async for event in session.query("Talk"):
        if event.type == "text_delta":
            times.append(time.perf_counter())
            task = task or asyncio.create_task(work)
            if task.done():
                break
    await task
    return max(later - earlier for earlier, later in pairwise(times)) * 1000


async def main(root, samples):
    taken = defaultdict(list)
    async with Runtime() as rt:
        for _ in range(samples):
            for name, call, arguments, lines in CASES:
                taken[name, "rg"].append(ripgrep(root, arguments, lines))
                for kind, path in PATHS.items():
                    taken[name, kind].append(await oarlock(rt, root, call, lines, path))
            taken["gap", "idle"].append(await longest_gap(rt, asyncio.sleep(0.5)))
            for kind, path in PATHS.items():
                taken["gap", kind].append(await longest_gap(rt, oarlock(rt, root, CASES[0][1], CASES[0][3], path)))
    ms = {key: median(values) for key, values in taken.items()}
    rows = []
    for name, *_ in CASES:
        plain, ours, alone = (ms[name, kind] for kind in ("rg", *PATHS))
        rows.append([name, f"{plain:,.0f}", f"{ours:,.0f}", f"{ours / plain:.1f}x", f"{alone:,.0f}"])
    table([f"on {FILES:,} files, ms", "`rg`", "Oarlock", "ratio", "with no ripgrep"], rows)
    during = {"idle": "with no search", "with": "during a Grep", "without": "during one with no ripgrep"}
    gaps = [[name, f"{ms['gap', kind]:.0f}"] for kind, name in during.items()]
    table(["the longest gap between another run's deltas", "ms"], gaps)


if __name__ == "__main__":
    if not RIPGREP.exists():
        sys.exit("ripgrep is not installed. Run `python -m tests.real.install ripgrep`.")
    with scratch() as folder:
        only({"HOME": SCRATCH / "home", "OARLOCK_HOME": folder / "oarlock"})
        (tree := folder / "tree").mkdir()
        grow(tree)
        asyncio.run(main(tree, int(sys.argv[1]) if sys.argv[1:] else 5))
