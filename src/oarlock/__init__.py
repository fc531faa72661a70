"""Oarlock: a Python runtime for AI agents, with a durable event log."""

from oarlock.models.contract import Model, ModelRequest, Reply
from oarlock.permissions.decisions import Allow, Ask, Deny, Rewrite
from oarlock.protocol.codec import decode_event, encode_event
from oarlock.protocol.content import Message, Usage
from oarlock.protocol.errors import (
    AbandonedError,
    AuthError,
    ConfigError,
    ContextFullError,
    HookError,
    MissingCodeError,
    ModelError,
    NotFoundError,
    OarlockError,
    OutputError,
    RequestClosedError,
    RunnerError,
    SessionBusyError,
    StoreError,
    StuckError,
    ToolError,
)
from oarlock.protocol.events import Event, Result
from oarlock.protocol.fold import Transcript, fold
from oarlock.protocol.records import RunInfo, SessionInfo
from oarlock.protocol.requests import Answer, Question, Request
from oarlock.protocol.spec import AgentSpec, McpServer, Permissions, Sandbox, Subagent
from oarlock.runners import (
    Capabilities,
    Coalescer,
    RunContext,
    Runner,
    ToolMeta,
    TurnResult,
    gate_tool,
    request_tool_permission,
    resolve_tool_meta,
    runner_from_stream,
)
from oarlock.runners.hooks import Hook, HookInput
from oarlock.runners.installed.discovery import Report, RunnerInfo
from oarlock.runtime.default import create_agent, query, run_sync
from oarlock.runtime.options import Options
from oarlock.runtime.run import Run
from oarlock.runtime.runtime import Runtime
from oarlock.runtime.session import Session
from oarlock.runtime.stream import EventStream
from oarlock.tools.builtin import base_tools
from oarlock.tools.contract import Attachment, Tool, ToolContext, ToolReply
from oarlock.tools.function import tool

__all__ = [
    "AbandonedError",
    "AgentSpec",
    "Allow",
    "Answer",
    "Ask",
    "Attachment",
    "AuthError",
    "Capabilities",
    "Coalescer",
    "ConfigError",
    "ContextFullError",
    "Deny",
    "Event",
    "EventStream",
    "Hook",
    "HookError",
    "HookInput",
    "McpServer",
    "Message",
    "MissingCodeError",
    "Model",
    "ModelError",
    "ModelRequest",
    "NotFoundError",
    "OarlockError",
    "Options",
    "OutputError",
    "Permissions",
    "Question",
    "Reply",
    "Report",
    "Request",
    "RequestClosedError",
    "Result",
    "Rewrite",
    "Run",
    "RunContext",
    "RunInfo",
    "Runner",
    "RunnerError",
    "RunnerInfo",
    "Runtime",
    "Sandbox",
    "Session",
    "SessionBusyError",
    "SessionInfo",
    "StoreError",
    "StuckError",
    "Subagent",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolMeta",
    "ToolReply",
    "Transcript",
    "TurnResult",
    "Usage",
    "base_tools",
    "create_agent",
    "decode_event",
    "encode_event",
    "fold",
    "gate_tool",
    "query",
    "request_tool_permission",
    "resolve_tool_meta",
    "run_sync",
    "runner_from_stream",
    "tool",
]
