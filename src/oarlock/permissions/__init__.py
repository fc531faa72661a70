"""Judging tool calls. Nothing here asks anyone or runs anything."""
