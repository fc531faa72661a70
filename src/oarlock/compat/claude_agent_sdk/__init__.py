"""A drop-in for Anthropic's `claude_agent_sdk`: the same programs, in process, on any model, with a durable log."""

from oarlock.compat.claude_agent_sdk import types
from oarlock.compat.claude_agent_sdk.client import ClaudeSDKClient, query
from oarlock.compat.claude_agent_sdk.errors import (
    CanUseToolShadowedWarning,
    ClaudeSDKError,
    CLIConnectionError,
    CLIJSONDecodeError,
    CLINotFoundError,
    ProcessError,
    ResultError,
    UnsupportedError,
)
from oarlock.compat.claude_agent_sdk.tools import SdkMcpTool, ToolAnnotations, create_sdk_mcp_server, tool
from oarlock.compat.claude_agent_sdk.types import *  # noqa: F403

__all__ = [
    "CLIConnectionError",
    "CLIJSONDecodeError",
    "CLINotFoundError",
    "CanUseToolShadowedWarning",
    "ClaudeSDKClient",
    "ClaudeSDKError",
    "ProcessError",
    "ResultError",
    "SdkMcpTool",
    "ToolAnnotations",
    "UnsupportedError",
    "create_sdk_mcp_server",
    "query",
    "tool",
]
__all__ += types.__all__
#: The version of the package that this follows.
__version__ = "0.2.205"
