"""What a server said went wrong, as the right kind of `ModelError` with a one-line message."""

import json
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from oarlock.protocol.content import Message, media_in
from oarlock.protocol.errors import (
    AuthError,
    ContextFullError,
    FilesRefusedError,
    ModelError,
    ModelMissingError,
    SchemaRefusedError,
    ThinkingRefusedError,
)

MAX_DETAIL = 400
STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "api_error": 500,
    "overloaded_error": 529,
}
#: OpenAI's errors in a stream may have a code and no type. These are the ones that another attempt cannot mend.
_LASTING_CODE = r"^invalid_|image|_policy|_mismatch$"
_OUT_OF_MONEY = r"insufficient_quota|(spend|usage)_limit_exceeded|credit_balance_exhausted|billing_not_active"
_CONTEXT_FULL = (
    r"prompt is too long|maximum context length|exceed_context_size_error|context_length_exceeded"
    r"|exceeds? (the )?(available )?context (size|window|limit|length)|context (window|size) (has been )?exceeded"
    r"|longer than the maximum model length|context length is only|exceeds the maximum number of tokens"
)
_THINKING_REFUSED = (
    r"(thinking|thought).{0,200}(signature|modified)|signature.{0,200}thinking|\breasoning_(content|details)"
    r"|encrypted[ _]content|type 'reasoning'|reasoning item"
)
_SCHEMA_REFUSED = (
    r"output_config\.format|output[ _]format|response_format|text\.format|json_schema|structured output"
    r"|\bgrammar\b|schema is too complex"
)
_FILES_REFUSED = (
    r"\b(images?|image_url|pdfs?|document|file|file_data|multi-?modal|vision)\b|content\[\]\.type"
    r"|invalid message format"  # All that Ollama says of a PDF.
)
_ADVICE = {402: "Add credit to the account.", 404: "Check the model id and the base URL."}
_ADVICE_BY_WORDS = {
    "reasoning summaries": 'To do without them, set thinking = "none" for this model in config.toml.',
    "/v1/responses": "Write the model as openai:ID, which uses that route.",
}


def one_line(text: str, secrets: Iterable[str] = ()) -> str:
    """A server's words made safe to show: no secrets, no control characters, and bounded."""
    for secret in sorted(secrets, key=len, reverse=True):
        for spelling in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1]):
            text = text.replace(spelling, "[hidden]")
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 20 * MAX_DETAIL]).split())
    return line if len(line) <= MAX_DETAIL else line[:MAX_DETAIL] + "…"


def _error_in(body: str) -> tuple[str, int]:
    """The message in an error body, and the HTTP status that its own code or type stands for."""
    try:
        data: Any = json.loads(body)
    except (ValueError, RecursionError):
        title = re.search(r"(?i)<title>([^<]{1,200})</title>", body)
        return title[1] if title else body, 500
    data = data[0] if isinstance(data, list) and data else data  # Gemini's comes in a list.
    error = (data.get("error") or data) if isinstance(data, dict) else data
    if not isinstance(error, dict):
        return str(error), 500
    message = str(error.get("message") or error.get("detail") or body)
    # OpenRouter's own message is only "Provider returned error".
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):
        message += f": {metadata['raw']}"
    for code in (error.get("status"), error.get("code")):
        if isinstance(code, int) and 400 <= code < 600:
            return message, code
    if code == "rate_limit_exceeded":
        return message, 429
    return message, STATUS_OF_TYPE.get(str(error.get("type")), 400 if re.search(_LASTING_CODE, str(code)) else 500)


def model_error(
    status: int | None,
    body: str,
    headers: Mapping[str, str],
    messages: Iterable[Message],
    *,
    host: str,
    key_source: str = "the API key",
    secrets: Iterable[str] = (),
) -> ModelError:
    """The error for a failed response. `status` is None for an error that came under HTTP 200."""
    detail, own_status = _error_in(body)
    said = f"{host} {f'answered {status}' if status else 'reported an error'}: {one_line(detail, secrets) or '(empty)'}"
    status = status or own_status
    if not said.endswith((".", "…", "!", "?")):
        said += "."
    if status in (401, 403):
        return AuthError(f"{said} Check {key_source}.")
    if status != 429 and re.search(_CONTEXT_FULL, body, re.I):
        return ContextFullError(said)
    if status in (400, 422) and re.search(_THINKING_REFUSED, detail, re.I):
        return ThinkingRefusedError(said)
    if status in (400, 422) and re.search(_SCHEMA_REFUSED, body, re.I):
        return SchemaRefusedError(said)
    about_files = status == 413 or (status in (400, 404, 415, 422, 500) and re.search(_FILES_REFUSED, detail, re.I))
    if about_files and any(map(media_in, messages)):
        return FilesRefusedError(said)
    if status == 413:
        return ContextFullError(said)
    usual = (status in (408, 409, 429) or status >= 500) and not re.search(_OUT_OF_MONEY, body)
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), usual)
    advice = next((text for words, text in _ADVICE_BY_WORDS.items() if status == 400 and words in detail), None)
    message = f"{said} {advice or _ADVICE.get(status, '')}".rstrip()
    return (ModelMissingError if status == 404 else ModelError)(
        message, retryable=retryable, retry_after=_retry_after(headers)
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value := headers.get(name, "").strip()):
            return float(value) / per_second
    from email.utils import parsedate_to_datetime

    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
