"""Model APIs, spoken over direct HTTP."""
