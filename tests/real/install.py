"""Installs the real components that tests/real needs into .cache/real. Run it as `python -m tests.real.install`.

Given the names of folders there, it installs only those.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.postgres import programs

CHECKOUT = Path(__file__).resolve().parents[2]
ROOT = CHECKOUT / ".cache" / "real"
LLAMA_BUILD = "9222"
LLAMA = ROOT / f"llama.cpp-{LLAMA_BUILD}"
LLAMA_SERVER = LLAMA / "bin" / "llama-server"
BUBBLEWRAP = ROOT / "bubblewrap"
MCP_SERVERS = ROOT / "mcp-servers"
AGENTS = ROOT / "agents"
NEWEST_PYTHON = ROOT / "python-3.13"
MODEL_REPO = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MODEL = ROOT / "SmolLM2-1.7B-Instruct-Q8_0.gguf"


def conda(package):
    def install(target):
        micromamba = shutil.which("micromamba")
        if micromamba is None:
            sys.exit(f"{package} is installed with micromamba, which is not on PATH. Install that, and run this again.")
        command = [micromamba, "create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge", "-p", target]
        if subprocess.run([*command, package]).returncode:
            sys.exit(f"micromamba could not install {package}. Its output is above.")

    return install


def npm(*packages):
    def install(target):
        if shutil.which("npm") is None:
            sys.exit(f"{packages[0]} is installed with npm, which is not on PATH. Install Node.js, and run this again.")
        command = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--silent", "--prefix", target]
        if subprocess.run([*command, *packages]).returncode:
            sys.exit(f"npm could not install {', '.join(packages)}.")

    return install


def install_from_debian():
    if not (
        missing := [
            name for name, found in (("chromium", shutil.which("chromium")), ("postgresql", programs())) if not found
        ]
    ):
        return
    if os.geteuid() or not shutil.which("apt-get"):
        sys.exit(f"The tests need {' and '.join(missing)}. Install your system's packages, and run this again.")
    print("Installing", *missing, flush=True)
    for command in (["update"], ["install", "--yes", "--no-install-recommends", *missing]):
        quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "-qq", *command], env=quiet, stdout=subprocess.DEVNULL, check=True)


def install_model(target):
    from huggingface_hub import hf_hub_download

    from tests.real.convert import convert

    with tempfile.TemporaryDirectory(dir=ROOT) as checkpoint:
        for name in ("config.json", "tokenizer.json", "model.safetensors"):
            hf_hub_download(MODEL_REPO, name, local_dir=checkpoint, token=False)
        convert(Path(checkpoint), target)


# By source, as the sources are used side by side. A component is installed again when its marker file is deleted.
COMPONENTS = (
    {
        NEWEST_PYTHON: conda("python=3.13"),
        LLAMA: conda(f"llama.cpp={LLAMA_BUILD}=cpu*"),
        ROOT / "ripgrep": conda("ripgrep=15.2.0"),
        BUBBLEWRAP: conda("bubblewrap=0.11.1"),
    },
    {MODEL: install_model},
    {
        AGENTS: npm("@openai/codex@0.177.3", "opencode-ai@1.19.5"),
        MCP_SERVERS: npm(*(f"@modelcontextprotocol/server-{name}@2026.8.31" for name in ("filesystem", "everything"))),
    },
)


def install_missing(components):
    for target, install in components.items():
        done = target.with_name(f"{target.name}.installed")
        if not (done.exists() and target.exists()):
            print(f"Installing {target.name}", flush=True)
            done.unlink(missing_ok=True)
            shutil.rmtree(target, ignore_errors=True)
            install(target)
            done.touch()


def main(names):
    ROOT.mkdir(parents=True, exist_ok=True)
    if names:
        known = {target: install for source in COMPONENTS for target, install in source.items()}
        install_missing({ROOT / name: known[ROOT / name] for name in names})
        return
    with ThreadPoolExecutor() as threads:
        for job in [threads.submit(install_from_debian), *(threads.submit(install_missing, c) for c in COMPONENTS)]:
            job.result()


if __name__ == "__main__":
    main(sys.argv[1:])
