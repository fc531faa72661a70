"""The names, members and arguments that are promised."""

import oarlock
from oarlock.compat import claude_agent_sdk
from tests.docs.names import names
from tests.support import finished, python
from tests.surface.snapshot import check


def facts():
    for name in names():
        yield from (f"{name.module}.{name.name}: {fact}" for fact in name.facts)
        for member in name.members:
            yield from (f"{name.module}.{name.name}.{member.name}: {fact}" for fact in member.facts)
    # Their shapes are held to the real package's, in tests/compat.
    yield from (f"{claude_agent_sdk.__name__}.{name}: exists" for name in claude_agent_sdk.__all__)


def test_the_library_keeps_its_promises():
    check("python", facts())


def test_only_the_public_names_are_loaded_on_demand():
    assert sorted(" ".join(oarlock._MODULES.values()).split()) == sorted(oarlock.__all__)
    done = finished(python("import oarlock, sys; print([name for name in sys.modules if 'oarlock' in name])"))
    assert done.stdout == "['oarlock']\n"
