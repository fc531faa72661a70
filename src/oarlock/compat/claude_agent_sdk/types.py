"""The package's `types` module. Its TypedDicts are plain dictionaries here, for annotations and for calling."""

from typing import Any

from oarlock.compat.claude_agent_sdk.messages import (
    AssistantMessage,
    ContentBlock,
    ConversationResetMessage,
    Message,
    RateLimitEvent,
    RateLimitInfo,
    ResultMessage,
    ServerToolResultBlock,
    ServerToolUseBlock,
    StreamEvent,
    SystemMessage,
    TaskNotificationMessage,
    TaskProgressMessage,
    TaskStartedMessage,
    TaskUpdatedMessage,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
    UserMessage,
)
from oarlock.compat.claude_agent_sdk.options import (
    AgentDefinition,
    CanUseTool,
    ClaudeAgentOptions,
    EffortLevel,
    HookCallback,
    HookMatcher,
    PermissionMode,
    PermissionResult,
    PermissionResultAllow,
    PermissionResultDeny,
    PermissionRuleValue,
    PermissionUpdate,
    SettingSource,
    ToolPermissionContext,
)

AsyncHookJSONOutput = dict[str, Any]
BaseHookInput = dict[str, Any]
HookContext = dict[str, Any]
HookInput = dict[str, Any]
HookJSONOutput = dict[str, Any]
McpHttpServerConfig = dict[str, Any]
McpSSEServerConfig = dict[str, Any]
McpSdkServerConfig = dict[str, Any]
McpServerConfig = dict[str, Any]
McpServerInfo = dict[str, Any]
McpServerStatus = dict[str, Any]
McpStatusResponse = dict[str, Any]
McpStdioServerConfig = dict[str, Any]
McpToolInfo = dict[str, Any]
ModelUsage = dict[str, Any]
NotificationHookInput = dict[str, Any]
NotificationHookSpecificOutput = dict[str, Any]
PermissionRequestHookInput = dict[str, Any]
PermissionRequestHookSpecificOutput = dict[str, Any]
PostToolUseFailureHookInput = dict[str, Any]
PostToolUseFailureHookSpecificOutput = dict[str, Any]
PostToolUseHookInput = dict[str, Any]
PostToolUseHookSpecificOutput = dict[str, Any]
PreCompactHookInput = dict[str, Any]
PreToolUseHookInput = dict[str, Any]
PreToolUseHookSpecificOutput = dict[str, Any]
SandboxFilesystemConfig = dict[str, Any]
SandboxIgnoreViolations = dict[str, Any]
SandboxNetworkConfig = dict[str, Any]
SandboxSettings = dict[str, Any]
SdkPluginConfig = dict[str, Any]
StopHookInput = dict[str, Any]
StopHookSpecificOutput = dict[str, Any]
SubagentStartHookInput = dict[str, Any]
SubagentStartHookSpecificOutput = dict[str, Any]
SubagentStopHookInput = dict[str, Any]
SubagentStopHookSpecificOutput = dict[str, Any]
SyncHookJSONOutput = dict[str, Any]
SystemInitData = dict[str, Any]
SystemPromptCustom = dict[str, Any]
SystemPromptFile = dict[str, Any]
SystemPromptPreset = dict[str, Any]
TaskUsage = dict[str, Any]
ThinkingConfig = dict[str, Any]
ThinkingConfigAdaptive = dict[str, Any]
ThinkingConfigDisabled = dict[str, Any]
ThinkingConfigEnabled = dict[str, Any]
ToolsPreset = dict[str, Any]
UserPromptSubmitHookInput = dict[str, Any]
UserPromptSubmitHookSpecificOutput = dict[str, Any]
McpToolAnnotations = dict[str, Any]
HookEvent = str
SdkBeta = str
McpServerConnectionStatus = str
TERMINAL_TASK_STATUSES = frozenset({"completed", "failed", "stopped", "killed"})

__all__ = [
    "TERMINAL_TASK_STATUSES",
    "AgentDefinition",
    "AssistantMessage",
    "AsyncHookJSONOutput",
    "BaseHookInput",
    "CanUseTool",
    "ClaudeAgentOptions",
    "ContentBlock",
    "ConversationResetMessage",
    "EffortLevel",
    "HookCallback",
    "HookContext",
    "HookEvent",
    "HookInput",
    "HookJSONOutput",
    "HookMatcher",
    "McpHttpServerConfig",
    "McpSSEServerConfig",
    "McpSdkServerConfig",
    "McpServerConfig",
    "McpServerConnectionStatus",
    "McpServerInfo",
    "McpServerStatus",
    "McpStatusResponse",
    "McpStdioServerConfig",
    "McpToolAnnotations",
    "McpToolInfo",
    "Message",
    "ModelUsage",
    "NotificationHookInput",
    "NotificationHookSpecificOutput",
    "PermissionMode",
    "PermissionRequestHookInput",
    "PermissionRequestHookSpecificOutput",
    "PermissionResult",
    "PermissionResultAllow",
    "PermissionResultDeny",
    "PermissionRuleValue",
    "PermissionUpdate",
    "PostToolUseFailureHookInput",
    "PostToolUseFailureHookSpecificOutput",
    "PostToolUseHookInput",
    "PostToolUseHookSpecificOutput",
    "PreCompactHookInput",
    "PreToolUseHookInput",
    "PreToolUseHookSpecificOutput",
    "RateLimitEvent",
    "RateLimitInfo",
    "ResultMessage",
    "SandboxFilesystemConfig",
    "SandboxIgnoreViolations",
    "SandboxNetworkConfig",
    "SandboxSettings",
    "SdkBeta",
    "SdkPluginConfig",
    "ServerToolResultBlock",
    "ServerToolUseBlock",
    "SettingSource",
    "StopHookInput",
    "StopHookSpecificOutput",
    "StreamEvent",
    "SubagentStartHookInput",
    "SubagentStartHookSpecificOutput",
    "SubagentStopHookInput",
    "SubagentStopHookSpecificOutput",
    "SyncHookJSONOutput",
    "SystemInitData",
    "SystemMessage",
    "SystemPromptCustom",
    "SystemPromptFile",
    "SystemPromptPreset",
    "TaskNotificationMessage",
    "TaskProgressMessage",
    "TaskStartedMessage",
    "TaskUpdatedMessage",
    "TaskUsage",
    "TextBlock",
    "ThinkingBlock",
    "ThinkingConfig",
    "ThinkingConfigAdaptive",
    "ThinkingConfigDisabled",
    "ThinkingConfigEnabled",
    "ToolPermissionContext",
    "ToolResultBlock",
    "ToolUseBlock",
    "ToolsPreset",
    "UserMessage",
    "UserPromptSubmitHookInput",
    "UserPromptSubmitHookSpecificOutput",
]
