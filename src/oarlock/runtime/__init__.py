"""Hosting runs: sessions, the inbox and the Runtime."""
