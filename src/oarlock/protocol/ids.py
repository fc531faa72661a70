"""Identifiers."""

import os
from typing import Literal


def new_id(kind: Literal["ses", "run", "req", "call", "file"]) -> str:
    return f"{kind}_{os.urandom(8).hex()}"
