"""The in-process agent loop."""
