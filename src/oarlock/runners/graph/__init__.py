"""The runner that drives a graph of agents, tools and people."""
