"""`run.py [SAMPLES]`: Oarlock's overhead beside the floor, in interleaved fresh processes, as a table of medians."""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
# Beside the checkout, as a temporary folder may be in memory, where a commit costs nothing.
SCRATCH = HERE.parent / ".cache" / "bench"
#: label, runs at once, steps, and the figure to take from a sample
ROWS = [
    ("cold start to the final answer, ms", 1, 1, lambda sample: sample["wall"] * 1000),
    ("peak memory, cold, MiB", 1, 1, lambda sample: sample["peak"]),
    ("CPU per step, 50 steps, ms", 1, 50, lambda sample: sample["cpu"] * 1000 / 50),
    ("CPU per step, 200 steps, ms", 1, 200, lambda sample: sample["cpu"] * 1000 / 200),
    ("CPU for 200 five-step runs at once, ms", 200, 5, lambda sample: sample["cpu"] * 1000),
]
CLIENTS = ("floor", "synced", "oarlock")


def take(client, runs, steps, url):
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        command = [sys.executable, HERE / "sample.py", client, str(runs), str(steps), url]
        started = time.time()
        sample = json.loads(subprocess.check_output(command, cwd=folder, env={"HOME": str(SCRATCH / "home")}))
    return sample | {"wall": sample["ended"] - started}


def main(count):
    SCRATCH.mkdir(parents=True, exist_ok=True)
    samples = defaultdict(list)
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdin=pipe, stdout=pipe, text=True, env={}) as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"
        for client in CLIENTS:
            take(client, 1, 1, url)  # Fills the bytecode and price caches.
        for _ in range(count):
            for work in dict.fromkeys(row[1:3] for row in ROWS):
                for client in CLIENTS:
                    samples[client, work].append(take(client, *work, url))
    print(f"Medians of {count} samples.\n\n| work | floor | synced floor | Oarlock | to floor |\n{'| --- ' * 5}|")
    for label, runs, steps, figure in ROWS:
        floor, synced, ours = (median(map(figure, samples[client, (runs, steps)])) for client in CLIENTS)
        print(f"| {label} | {floor:.3g} | {synced:.4g} | {ours:.4g} | {ours / floor:.1f}x |")


main(int(sys.argv[1]) if len(sys.argv) > 1 else 9)
