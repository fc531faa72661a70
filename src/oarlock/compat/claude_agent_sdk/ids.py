"""The package's ids are UUIDs. Each holds one of ours, so no table is needed to get back."""

import hashlib
import re
from uuid import UUID

from oarlock.compat.claude_agent_sdk.errors import ClaudeSDKError

_PADDED = re.compile(r"(\w{12})4(\w{3})8(\w)0{14}")


def session_uuid(id: str) -> str:
    digits = id.removeprefix("ses_")
    return str(UUID(digits if len(digits) == 32 else f"{digits[:12]}4{digits[12:15]}8{digits[15]}{'0' * 14}"))


def session_of(uuid: str) -> str:
    """One of Oarlock's own ids will do too."""
    if str(uuid).startswith("ses_"):
        return uuid
    try:
        digits = UUID(uuid).hex
    except (ValueError, AttributeError, TypeError):
        raise ClaudeSDKError(f"A session's id is a UUID, not {uuid!r:.100}.") from None
    return f"ses_{''.join(short.groups()) if (short := _PADDED.fullmatch(digits)) else digits}"


def _mark(session_id: str) -> str:
    return hashlib.sha256(session_id.encode()).hexdigest()[:17]


def message_uuid(session_id: str, seq: int, part: int) -> str:
    return str(UUID(f"{_mark(session_id)}{part:07x}{seq:08x}", version=4))


def seq_of(session_id: str, uuid: str) -> int:
    """The number of the event that a message was made from."""
    if not re.fullmatch(re.escape(message_uuid(session_id, 0, 0)[:20]) + r"[0-9a-f-]{8}[0-9a-f]{8}", str(uuid)):
        raise ClaudeSDKError(f"{uuid!r:.100} is not the uuid of a message of this session.")
    return int(uuid[-8:], 16)
