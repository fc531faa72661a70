"""The durable log and the tables derived from it."""
