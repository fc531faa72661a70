"""The fixture that drives tools."""

import os

import pytest

from tests.tools.driver import Driver


@pytest.fixture
def agent(work):
    return Driver(work, dict(os.environ))
