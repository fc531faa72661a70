"""Real components, started by full path on loopback. `make test-real` installs them first."""

import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.real.install import LLAMA_SERVER, MODEL
from tests.support import free_port, wait_for

HERE = Path(__file__).parent
#: Begun last, one of these would keep a core busy long after the other tests had ended.
LONGEST = ("test_local_model.py", "test_schemathesis.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == HERE:
            item.add_marker("slow")
    items.sort(key=lambda item: item.path.name not in LONGEST)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The URL of llama-server, with SmolLM2 at temperature 0."""
    home, port = tmp_path_factory.mktemp("llama"), free_port()
    url = f"http://127.0.0.1:{port}"
    command = [LLAMA_SERVER, "-m", MODEL, "--host", "127.0.0.1", "--port", str(port), "--offline", "--temp", "0"]
    command += ["-c", "4096", "-np", "1", "--no-warmup"]
    command += ["--jinja", "--chat-template-file", HERE / "chat_template.jinja"]
    command += ["--threads", "1"]  # Other tests have the other core, and a second thread would only spin.
    # It guesses that a reply repeats an earlier one, and checks that in one pass. The tokens are the same.
    command += ["--spec-type", "ngram-mod", "--spec-ngram-mod-n-min", "1"]

    def ready():
        assert server.poll() is None, (home / "log").read_text()[-2000:]
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health"):
                return True
        except urllib.error.HTTPError as error:
            error.close()
        except OSError:
            pass
        return False

    with (
        open(home / "log", "wb") as log,
        subprocess.Popen(command, env={"HOME": str(home)}, stdout=log, stderr=log) as server,
    ):
        try:
            wait_for(ready)
            yield url
        finally:
            server.kill()
