"""The generated references are current, and have something to say of everything."""

from tests.docs.commands import commands
from tests.docs.names import names
from tests.docs.references import pages
from tests.docs.routes import routes


def test_they_are_current():
    for path, text in pages().items():
        assert path.read_text() == text, f"{path.name} is stale. Run `python -m tests.docs.references`."


def test_each_public_name_is_described():
    assert [f"{name.module}.{name.name}" for name in names() if not name.doc] == []


def test_each_command_argument_and_flag_has_help():
    helps = {command.name: command.help for command in commands()}
    helps |= {f"{c.name} {given.names[0]}": given.help for c in commands() for given in c.arguments + c.flags}
    assert [name for name, text in helps.items() if not text] == []


def test_each_route_and_parameter_has_a_description():
    about = {str(route): route.description for route in routes()}
    about |= {
        f"{r} {given.name}": given.description for r in routes() for given in r.parameters if given.place != "path"
    }
    assert [name for name, text in about.items() if not text] == []
