"""Identifiers."""

import os
import re
from typing import Literal

from oarlock.protocol.errors import ConfigError


def new_id(kind: Literal["ses", "run", "req", "call", "file"]) -> str:
    return f"{kind}_{os.urandom(8).hex()}"


def check_own_id(id: str, resume: str | None) -> None:
    """Of a session, if the caller gives one."""
    if id and (resume is not None or not re.fullmatch(r"ses_([0-9a-f]{16}|[0-9a-f]{32})", str(id))):
        raise ConfigError("`id` is for a new session, and is ses_ with 16 or 32 hex digits.")
