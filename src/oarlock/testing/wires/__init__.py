"""The server's side of each wire format."""
