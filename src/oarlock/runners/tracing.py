"""OpenTelemetry spans for runs, model calls and tools, in the GenAI conventions. The app sets up the exporter."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from oarlock.models.contract import ModelRequest, Reply
from oarlock.protocol.blanking import blanked
from oarlock.protocol.codec import encode, well_formed
from oarlock.protocol.content import Block, Message, Usage
from oarlock.protocol.errors import needing
from oarlock.protocol.events import Event, Result
from oarlock.protocol.fold import Transcript
from oarlock.protocol.spec import Setup

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_PROVIDERS = {"openai-chat": "openai", "claude": "anthropic", "codex": "openai"}
_REASONS = {"end_turn": "stop", "tool_use": "tool_call", "max_tokens": "length", "refusal": "content_filter"}
_turn: ContextVar["TurnSpan | None"] = ContextVar("turn", default=None)


class Tracer:
    def __init__(self, content: bool) -> None:
        with needing("otel", "Tracing"):
            from opentelemetry import context, trace
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
        self.content, self.api, self._context = content, trace, context
        self._tracer, self._w3c = trace.get_tracer("oarlock"), TraceContextTextMapPropagator()

    def start(self, name: str, attributes: dict[str, Any], kind: str = "INTERNAL", parent: Any = None) -> "Span":
        given = {key: value for key, value in attributes.items() if value not in (None, "")}
        return self._tracer.start_span(well_formed(name.strip()), parent, self.api.SpanKind[kind], given)

    def current(self, span: "Span") -> AbstractContextManager[object]:
        # An exception's message may hold content.
        return self.api.use_span(span, record_exception=False, set_status_on_exception=False)

    def fail(self, span: "Span", kind: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(self.api.StatusCode.ERROR)

    @contextmanager
    def during(self, span: "Span") -> Iterator[None]:
        try:
            with self.current(span):
                yield
        except BaseException as error:
            if not isinstance(error, asyncio.CancelledError):
                self.fail(span, str(getattr(error, "code", type(error).__name__)))
            raise
        finally:
            span.end()

    def origin(self, setup: Setup, session_id: str, run_id: str) -> str:
        """A span under the caller's, as a `traceparent`. The log holds that, so every process's turns hang from it."""
        about = {"gen_ai.agent.name": setup.spec.name, "gen_ai.conversation.id": session_id, "oarlock.run.id": run_id}
        span, carrier = self.start(f"start_run {setup.spec.name}", about, "PRODUCER"), dict[str, str]()
        span.end()
        self._w3c.inject(carrier, self.api.set_span_in_context(span))
        return carrier.get("traceparent", "")

    @contextmanager
    def turn(self, log: Transcript, setup: Setup, host: str, secrets: Iterable[str]) -> Iterator["TurnSpan"]:
        """One stretch of a run in this process, until it ends or parks."""
        spec, started = setup.spec, log.run.started
        name = started.agent or (log.origin.agent if log.origin else "")
        operation, key = ("invoke_workflow", "workflow") if spec.graph else ("invoke_agent", "agent")
        attributes = {
            "gen_ai.operation.name": operation,
            f"gen_ai.{key}.name": name,
            "gen_ai.agent.version": None if started.version is None else str(started.version),
            "gen_ai.conversation.id": log.session_id,
            **(
                _model(spec.model or "")
                if spec.runner == "native"
                else {"gen_ai.provider.name": _PROVIDERS.get(spec.runner)}
            ),
            "oarlock.run.id": log.run.id,
            "oarlock.runner": spec.runner,
            "oarlock.node": started.node,
            "oarlock.host": host,
        }
        parent = None if log.parent else self._w3c.extract({"traceparent": started.trace}, self._context.Context())
        turn = TurnSpan(self, self.start(f"{operation} {name}", attributes, parent=parent), log, secrets)
        token = _turn.set(turn)
        try:
            with self.during(turn.span):
                yield turn
        finally:
            _turn.reset(token)
            for span in turn.calls.values():
                span.end()


class TurnSpan:
    def __init__(self, tracer: Tracer, span: "Span", log: Transcript, secrets: Iterable[str]) -> None:
        self.tracer, self.span, self.log, self._secrets = tracer, span, log, secrets
        self.calls: dict[str, Span] = {}
        #: So that the spans of a run's turns add up to its usage.
        self._before = log.run.usage

    def show(self, span: "Span", key: str, value: Any) -> None:
        """Content, if it was asked for."""
        if self.tracer.content:
            text = value if isinstance(value, str) else encode(_scrubbed(value, self._secrets)).decode()
            span.set_attribute(key, well_formed(blanked(text, self._secrets)))

    def call(self, id: str, name: str, input: dict[str, Any]) -> "Span":
        if id not in self.calls:
            about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": id}
            parent = self.tracer.api.set_span_in_context(self.span)
            self.calls[id] = self.tracer.start(f"execute_tool {name}", about, parent=parent)
            self.show(self.calls[id], "gen_ai.tool.call.arguments", input)
        return self.calls[id]

    def saw(self, events: Sequence[Event]) -> None:
        """From the events, so that any runner's calls have spans."""
        for event in events:
            if event.type == "tool_started":
                self.call(event.call_id, event.name, event.input)
            elif event.type == "tool_result" and (span := self.calls.pop(event.call_id, None)):
                self.show(span, "gen_ai.tool.call.result", event.text)
                if event.is_error:
                    self.tracer.fail(span, "tool")
                span.end()

    def ended(self, result: Result) -> None:
        now, before = result.usage, self._before
        used = Usage(*(getattr(now, name) - getattr(before, name) for name in Usage.__struct_fields__))
        self.span.set_attributes({"oarlock.run.status": result.status, **_usage(used)})
        if result.error:
            self.tracer.fail(self.span, result.error.code)


def in_tool(id: str, name: str, input: dict[str, Any]) -> AbstractContextManager[object]:
    """So that a tool's own spans, and its subagent's, come under its call's."""
    return turn.tracer.current(turn.call(id, name, input)) if (turn := _turn.get()) else nullcontext()


@contextmanager
def model_call(model: str, request: ModelRequest) -> Iterator[list[Reply]]:
    """The caller adds the reply to the list."""
    replies: list[Reply] = []
    if (turn := _turn.get()) is None:
        yield replies
        return
    about = {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": turn.log.session_id, **_model(model)}
    about["gen_ai.request.max_tokens"] = request.max_tokens
    with turn.tracer.during(span := turn.tracer.start(f"chat {about['gen_ai.request.model']}", about, "CLIENT")):
        if turn.tracer.content:
            turn.show(span, "gen_ai.system_instructions", [{"type": "text", "content": request.system}])
            turn.show(span, "gen_ai.input.messages", list(map(_message, request.messages)))
        yield replies
        for reply in replies:
            reason = _REASONS.get(reply.stop_reason, reply.stop_reason)
            span.set_attributes({"gen_ai.response.finish_reasons": [reason], **_usage(reply.usage)})
            if reply.cost_usd is not None:
                span.set_attribute("oarlock.cost_usd", reply.cost_usd)
            said = _message(Message("assistant", reply.content)) | {"finish_reason": reason}
            turn.show(span, "gen_ai.output.messages", [said])


def _model(name: str) -> dict[str, Any]:
    provider, _, id = name.partition(":")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": id or name}


def _usage(usage: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }


def _message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": list(filter(None, map(_part, message.content)))}


def _part(block: Block) -> dict[str, Any] | None:
    match block.type:
        case "text" | "thinking":
            return {"type": "text" if block.type == "text" else "reasoning", "content": block.text}
        case "tool_call":
            return {"type": "tool_call", "id": block.id, "name": block.name, "arguments": block.input}
        case "tool_result":
            return {"type": "tool_call_response", "id": block.call_id, "response": block.text}
        case "file":
            return {"type": "file", "modality": block.media_type.partition("/")[0], "file_id": block.blob}
    return None


def _scrubbed(value: Any, secrets: Iterable[str]) -> Any:
    """Before it is encoded, as JSON would spell a secret differently."""
    if isinstance(value, dict):
        return {key: _scrubbed(part, secrets) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_scrubbed(part, secrets) for part in value]
    return blanked(value, secrets) if isinstance(value, str) else value
