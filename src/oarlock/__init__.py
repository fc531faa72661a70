"""Oarlock: a Python runtime for AI agents, with a durable event log."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oarlock.client import connect
    from oarlock.client.runtime import RemoteRuntime
    from oarlock.models.contract import Model, ModelRequest, Reply
    from oarlock.permissions.decisions import Allow, Ask, Deny, Halt, Rewrite
    from oarlock.protocol.codec import decode_event, encode_event
    from oarlock.protocol.content import Message, Usage
    from oarlock.protocol.errors import (
        AbandonedError,
        AccessError,
        AuthError,
        ConfigError,
        ConflictError,
        ContextFullError,
        GateError,
        GraphError,
        HookError,
        MissingCodeError,
        ModelError,
        ModelMissingError,
        NotFoundError,
        OarlockError,
        OutputError,
        RequestClosedError,
        RunnerError,
        SecretsKeyError,
        SessionBusyError,
        SpecError,
        StoreError,
        StuckError,
        ToolError,
        UnavailableError,
    )
    from oarlock.protocol.events import Event, Result, Status
    from oarlock.protocol.fold import Transcript, fold
    from oarlock.protocol.graph import Edge, Gate, Graph, Node
    from oarlock.protocol.records import (
        AgentVersion,
        Change,
        Comparison,
        CostReport,
        CostRow,
        FileInfo,
        Finding,
        MemoryEntry,
        ModelInfo,
        RunDetail,
        RunInfo,
        RunStatus,
        RuntimeInfo,
        Schedule,
        SecretInfo,
        SessionInfo,
        ToolInfo,
    )
    from oarlock.protocol.requests import Answer, Question, Request
    from oarlock.protocol.spec import AgentSpec, Effort, McpServer, PermissionMode, Permissions, Sandbox, Subagent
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
    from oarlock.runners.hooks import Hook, HookEvent, HookInput
    from oarlock.runners.installed.discovery import Report, RunnerInfo
    from oarlock.runtime.default import create_agent, query, run_sync
    from oarlock.runtime.options import Options
    from oarlock.runtime.run import Run
    from oarlock.runtime.runtime import Runtime
    from oarlock.runtime.session import Session
    from oarlock.runtime.stream import EventStream
    from oarlock.server import create_app
    from oarlock.tools.builtin import WebFetch, base_tools
    from oarlock.tools.contract import Attachment, Tool, ToolContext, ToolReply
    from oarlock.tools.function import tool

__all__ = [
    "AbandonedError",
    "AccessError",
    "AgentSpec",
    "AgentVersion",
    "Allow",
    "Answer",
    "Ask",
    "Attachment",
    "AuthError",
    "Capabilities",
    "Change",
    "Coalescer",
    "Comparison",
    "ConfigError",
    "ConflictError",
    "ContextFullError",
    "CostReport",
    "CostRow",
    "Deny",
    "Edge",
    "Effort",
    "Event",
    "EventStream",
    "FileInfo",
    "Finding",
    "Gate",
    "GateError",
    "Graph",
    "GraphError",
    "Halt",
    "Hook",
    "HookError",
    "HookEvent",
    "HookInput",
    "McpServer",
    "MemoryEntry",
    "Message",
    "MissingCodeError",
    "Model",
    "ModelError",
    "ModelInfo",
    "ModelMissingError",
    "ModelRequest",
    "Node",
    "NotFoundError",
    "OarlockError",
    "Options",
    "OutputError",
    "PermissionMode",
    "Permissions",
    "Question",
    "RemoteRuntime",
    "Reply",
    "Report",
    "Request",
    "RequestClosedError",
    "Result",
    "Rewrite",
    "Run",
    "RunContext",
    "RunDetail",
    "RunInfo",
    "RunStatus",
    "Runner",
    "RunnerError",
    "RunnerInfo",
    "Runtime",
    "RuntimeInfo",
    "Sandbox",
    "Schedule",
    "SecretInfo",
    "SecretsKeyError",
    "Session",
    "SessionBusyError",
    "SessionInfo",
    "SpecError",
    "Status",
    "StoreError",
    "StuckError",
    "Subagent",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolInfo",
    "ToolMeta",
    "ToolReply",
    "Transcript",
    "TurnResult",
    "UnavailableError",
    "Usage",
    "WebFetch",
    "base_tools",
    "connect",
    "create_agent",
    "create_app",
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

#: A name is imported when it is first used, so that a command or a worker loads only what it needs.
_MODULES = {
    "client": "connect",
    "client.runtime": "RemoteRuntime",
    "models.contract": "Model ModelRequest Reply",
    "permissions.decisions": "Allow Ask Deny Halt Rewrite",
    "protocol.codec": "decode_event encode_event",
    "protocol.content": "Message Usage",
    "protocol.errors": (
        "AbandonedError AccessError AuthError ConfigError ConflictError ContextFullError GateError GraphError "
        "HookError MissingCodeError ModelError ModelMissingError NotFoundError OarlockError OutputError "
        "RequestClosedError RunnerError SecretsKeyError SessionBusyError SpecError StoreError StuckError ToolError "
        "UnavailableError"
    ),
    "protocol.events": "Event Result Status",
    "protocol.fold": "Transcript fold",
    "protocol.graph": "Edge Gate Graph Node",
    "protocol.records": (
        "AgentVersion Change Comparison CostReport CostRow FileInfo Finding MemoryEntry ModelInfo RunDetail "
        "RunInfo RunStatus RuntimeInfo Schedule SecretInfo SessionInfo ToolInfo"
    ),
    "protocol.requests": "Answer Question Request",
    "protocol.spec": "AgentSpec Effort McpServer PermissionMode Permissions Sandbox Subagent",
    "runners": (
        "Capabilities Coalescer RunContext Runner ToolMeta TurnResult gate_tool request_tool_permission "
        "resolve_tool_meta runner_from_stream"
    ),
    "runners.hooks": "Hook HookEvent HookInput",
    "runners.installed.discovery": "Report RunnerInfo",
    "runtime.default": "create_agent query run_sync",
    "runtime.options": "Options",
    "runtime.run": "Run",
    "runtime.runtime": "Runtime",
    "runtime.session": "Session",
    "runtime.stream": "EventStream",
    "server": "create_app",
    "tools.builtin": "WebFetch base_tools",
    "tools.contract": "Attachment Tool ToolContext ToolReply",
    "tools.function": "tool",
}

# Hidden from type checkers, which would take it to mean that any name exists.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(f"oarlock.{module}"), name))
        raise AttributeError(f"module 'oarlock' has no attribute {name!r}", name=name)

    def __dir__() -> list[str]:
        return __all__
