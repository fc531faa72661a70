"""Other libraries' interfaces, over the runtime."""
