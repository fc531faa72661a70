"""A question as the request that puts it to a person."""

import msgspec

from oarlock.protocol.answers import answer_to
from oarlock.protocol.errors import ConfigError, ToolError
from oarlock.protocol.requests import Answer, Question, Request
from oarlock.runners.contract import RunContext
from oarlock.runners.gate import new_request

MAX_TIMEOUT = 10 * 365 * 86_400


def request_to_ask(ctx: RunContext, question: Question, call_id: str = "", tool: str = "") -> Request:
    """Raises ToolError for a question that cannot be put."""
    try:
        question = msgspec.convert(msgspec.structs.asdict(question), Question)
    except (TypeError, msgspec.ValidationError) as error:
        raise ToolError(f"That is not a valid Question: {error}.") from None
    if ctx.agent.policy.mode == "dontAsk":
        raise ToolError("There is nobody to ask.")
    if question.multiple and not question.options:
        raise ToolError("A question that takes several choices needs options.")
    if question.timeout is not None and not 0 < question.timeout <= MAX_TIMEOUT:
        raise ToolError("A question's timeout must be more than 0 seconds, and ten years at most.")
    request = new_request(
        ctx,
        kind=question.kind,
        question=question.text,
        detail=question.detail,
        call_id=call_id,
        tool=tool,
        grant="Edit" if question.kind == "plan" else None,
        options=tuple(dict.fromkeys(question.options)),
        multiple=question.multiple,
    )
    default = question.default
    try:
        said = default and answer_to(request, Answer("reply", default) if isinstance(default, str) else default)
    except ConfigError:
        raise ToolError(f"The default {default!r:.100} does not answer the question.") from None
    deadline = question.timeout and request.opened_at + question.timeout
    return msgspec.structs.replace(request, deadline=deadline, default=said or None)
