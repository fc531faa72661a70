"""The package's errors. Those about its subprocess are here so that `except` clauses keep working."""

from typing import Any


class ClaudeSDKError(Exception):
    pass


class UnsupportedError(ClaudeSDKError):
    """Oarlock's own: an option or a call that it cannot honour."""

    def __init__(self, what: str, advice: str = "") -> None:
        super().__init__(f"Oarlock does not support {what}. {advice}".strip())


class CLIConnectionError(ClaudeSDKError):
    """The client is not connected, or a turn could not start."""


class CLINotFoundError(CLIConnectionError):
    def __init__(self, message: str = "There is no CLI", cli_path: str | None = None) -> None:
        super().__init__(f"{message}: {cli_path}" if cli_path else message)


class ProcessError(ClaudeSDKError):
    def __init__(self, message: str, exit_code: int | None = None, stderr: str | None = None) -> None:
        super().__init__(message)
        self.exit_code, self.stderr = exit_code, stderr


class ResultError(ProcessError):
    """`query` raises this after a result that is an error. `data` has that result's fields."""

    def __init__(self, message: str, data: dict[str, Any] | None = None, exit_code: int | None = None) -> None:
        super().__init__(message, exit_code)
        self.data = data = data or {}
        self.subtype, self.result, self.session_id = data.get("subtype"), data.get("result"), data.get("session_id")
        self.terminal_reason, self.api_error_status = data.get("terminal_reason"), data.get("api_error_status")
        self.errors: list[str] = data.get("errors") or []


class CLIJSONDecodeError(ClaudeSDKError):
    def __init__(self, line: str, original_error: Exception) -> None:
        super().__init__(f"Not JSON: {line:.100}")
        self.line, self.original_error = line, original_error


class CanUseToolShadowedWarning(UserWarning):
    """The options approve some calls before `can_use_tool` would be asked."""
