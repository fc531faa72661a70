description: Fixes a bug in the working directory.
append_system_prompt: The tests are run for you afterwards. Say which files you changed, and why.
permission_mode: acceptEdits
disallowed_tools: [Bash]
