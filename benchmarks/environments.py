"""`environments.py UV`: installs Oarlock and each peer, as a user would, in an environment of its own."""

import subprocess
import sys

from rig import ROOT, environment

ANTHROPIC = "anthropic==2.25.0"
PACKAGES = {
    "oarlock": [ROOT, "--reinstall-package", "oarlock", "--constraint", ROOT / "requirements.lock"],
    "agno": ["agno==3.1.10", ANTHROPIC],
    "langgraph": [
        *("langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.1.2"),
        *("langchain==1.7.1", "langchain-anthropic==1.9.3", ANTHROPIC),
    ],
    "openai_agents": ["openai-agents==0.28.0", "openai==3.76.1"],
    "pydantic_ai": ["pydantic-ai-slim[anthropic]==2.82.0", ANTHROPIC],
    "strands": ["strands-agents[anthropic]==1.70.0", ANTHROPIC],
}

uv = [sys.argv[1], "--quiet"]
for name, packages in PACKAGES.items():
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, environment(name)], check=True)
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", environment(name), *packages], check=True)
