"""Oarlock: a Python runtime for AI agents, with a durable event log."""

from oarlock.models.contract import Model, ModelRequest, Reply
from oarlock.permissions.decisions import Allow, Ask, Deny, Rewrite
from oarlock.protocol.codec import decode_event, encode_event
from oarlock.protocol.content import Message, Usage
from oarlock.protocol.errors import (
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
    SessionBusyError,
    StoreError,
    StuckError,
    ToolError,
)
from oarlock.protocol.events import Event, Result
from oarlock.protocol.fold import Transcript, fold
from oarlock.protocol.requests import Answer, Question, Request
from oarlock.protocol.spec import AgentSpec, McpServer, Permissions, Sandbox, Subagent
from oarlock.runners.hooks import Hook, HookInput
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
    "AgentSpec",
    "Allow",
    "Answer",
    "Ask",
    "Attachment",
    "AuthError",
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
    "Request",
    "RequestClosedError",
    "Result",
    "Rewrite",
    "Run",
    "Runtime",
    "Sandbox",
    "Session",
    "SessionBusyError",
    "StoreError",
    "StuckError",
    "Subagent",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolReply",
    "Transcript",
    "Usage",
    "base_tools",
    "create_agent",
    "decode_event",
    "encode_event",
    "fold",
    "query",
    "run_sync",
    "tool",
]
