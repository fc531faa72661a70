"""MCP servers as tools. Only `config` may be imported before a server is needed: the package is slow to load."""
