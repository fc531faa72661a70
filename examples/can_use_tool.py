"""Decide each call in your own code."""

from typing import Any

from oarlock import Deny, query, run_sync


def only_docs(name: str, input: dict[str, Any]) -> bool | Deny | None:
    if name in ("Write", "Edit"):
        return input["file_path"].endswith(".md") or Deny("Only Markdown files may change.")
    return None  # No opinion: the rules and the mode decide.


print(run_sync(query("Document auth.py", can_use_tool=only_docs, permission_mode="dontAsk")).text)
