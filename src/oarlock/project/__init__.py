"""The files that a project keeps for coding agents. This reads them; the runtime decides what they may do."""
