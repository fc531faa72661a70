"""Scripted models, for testing agents with no key and no network."""
