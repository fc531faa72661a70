"""Oarlock: a Python runtime for AI agents, with a durable event log."""

from oarlock.models.contract import Model, ModelRequest, Reply
from oarlock.permissions.decisions import Allow, Ask, Deny
from oarlock.protocol.codec import decode_event, encode_event
from oarlock.protocol.content import Message, Usage
from oarlock.protocol.errors import (
    AuthError,
    ConfigError,
    ContextFullError,
    MissingCodeError,
    ModelError,
    NotFoundError,
    OarlockError,
    RequestClosedError,
    SessionBusyError,
    StoreError,
    StuckError,
    ToolError,
)
from oarlock.protocol.events import Event, Result
from oarlock.protocol.fold import Transcript, fold
from oarlock.protocol.requests import Answer, Request
from oarlock.protocol.spec import AgentSpec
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
    "Message",
    "MissingCodeError",
    "Model",
    "ModelError",
    "ModelRequest",
    "NotFoundError",
    "OarlockError",
    "Options",
    "Reply",
    "Request",
    "RequestClosedError",
    "Result",
    "Run",
    "Runtime",
    "Session",
    "SessionBusyError",
    "StoreError",
    "StuckError",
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
