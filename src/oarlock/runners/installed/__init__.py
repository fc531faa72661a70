"""Coding agents that are installed on the machine. An adapter is imported when its agent is first used."""
