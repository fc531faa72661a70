"""What an agent can do: the tool contract, `@tool` and the built-in tools."""
