"""Testing agents and runners with no key and no network: scripted models, replays and the conformance kit."""

from oarlock.testing.conformance import check_runner
from oarlock.testing.model import ScriptedModel
from oarlock.testing.replaying import Difference, replay_run
from oarlock.testing.script import Call, Cut, Fail, Raw, Stall, Turn
from oarlock.testing.server import ModelServer, ServerRequest

__all__ = [
    "Call",
    "Cut",
    "Difference",
    "Fail",
    "ModelServer",
    "Raw",
    "ScriptedModel",
    "ServerRequest",
    "Stall",
    "Turn",
    "check_runner",
    "replay_run",
]
