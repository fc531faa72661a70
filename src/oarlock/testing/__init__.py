"""Scripted models, for testing agents with no key and no network."""

from oarlock.testing.model import ScriptedModel
from oarlock.testing.script import Call, Cut, Fail, Raw, Stall, Turn
from oarlock.testing.server import ModelServer, ServerRequest

__all__ = ["Call", "Cut", "Fail", "ModelServer", "Raw", "ScriptedModel", "ServerRequest", "Stall", "Turn"]
