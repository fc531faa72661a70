"""What drives a run. Runners know no store: they get a context and `emit`."""
