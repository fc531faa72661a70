"""Oarlock: a Python runtime for AI agents."""
