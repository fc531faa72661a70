"""Scripted models, for testing agents with no key and no network."""

from oarlock.testing.model import ScriptedModel
from oarlock.testing.script import Call, Cut, Fail, Raw, Stall, Turn

__all__ = ["Call", "Cut", "Fail", "Raw", "ScriptedModel", "Stall", "Turn"]
