"""Types and the pure fold. Nothing here does I/O."""
