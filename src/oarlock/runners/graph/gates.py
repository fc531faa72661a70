"""What a checker is asked, and whether what it said passes the work. In doubt it does not."""

import re
from typing import Any, NamedTuple

from oarlock.protocol.events import Result
from oarlock.protocol.graph import Gate

_LABEL = r"(?:(?:final |overall |my )?(?:verdict|result|status|decision|conclusion|review|answer)(?: is)? )?"
_NEGATION = r"\b(?:not|no|never|cannot|unable|neither|nor|without|\w+n t|un|dis|non)\b"
_CONDITION = r"\b(?:if|once|when|unless|until|provided|only|except|but|pending)\b"


class Ruling(NamedTuple):
    passed: bool
    feedback: str


def verdict_field(gate: Gate) -> str:
    return gate.verdict if isinstance(gate.verdict, str) else "passed"


def schema_for(gate: Gate) -> dict[str, Any] | None:
    """For a checker that has no output schema of its own."""
    if not gate.verdict:
        return None
    properties = {
        "feedback": {"type": "string", "description": "What must change, if anything."},
        verdict_field(gate): {"type": "boolean", "description": "True only if the work can go on as it is."},
    }
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def instructions(gate: Gate) -> str:
    if not gate.pass_phrase:
        return ""
    return (
        f"\n\nIf this work can go on as it is, end with a line that says only: {gate.pass_phrase.strip()}\n"
        "Otherwise do not use those words at all, and say what must change."
    )


def ruling(gate: Gate, result: Result) -> Ruling:
    if gate.pass_phrase:
        return Ruling(says(gate.pass_phrase, result.text), result.text)
    output = result.output if isinstance(result.output, dict) else {}
    feedback = output.get("feedback")
    return Ruling(output.get(verdict_field(gate)) is True, feedback if isinstance(feedback, str) else result.text)


def says(phrase: str, text: str) -> bool:
    """The phrase must open the first sentence or be the last, and nothing may take it back."""
    wanted = re.escape(_words(phrase))
    sentences = [part for part in re.split(r"(?<=[.!?])\s+|\n", text) if _words(part)]
    for words in map(_words, sentences):
        before = re.search(rf"(.*?)\b(un|dis|non)?{wanted}\b", words)
        if before and (before[2] or re.search(_NEGATION, before[1])):
            return False
    # A code block or a quotation may be the work's own words.
    if not sentences or re.match(r"\s*>", sentences[-1]) or text.rstrip().endswith("```"):
        return False
    last = sentences[-1]
    if re.fullmatch(_LABEL + wanted, _words(last)) and "?" not in last and "~~" not in last and "[ ]" not in last:
        # After "Not" or "Fix this, and then I will say:", a line of its own proves nothing.
        lead = sentences[-2] if len(sentences) > 1 else "."
        return not (re.search(f"{_NEGATION}$", _words(lead)) or (lead.rstrip("* ").endswith(":") and _hedges(lead)))
    head, *rest = re.split(r"\s[-\u2013\u2014]\s|[,;\u2014]|(?<!verdict):", sentences[0], maxsplit=1, flags=re.I)
    opens = re.fullmatch(_LABEL + wanted, _words(head)) and not re.search(r"[?>~]|\[ \]", sentences[0])
    remark = " ".join([*rest, *sentences[1:]])
    return (
        bool(opens)
        and not _hedges(remark)
        and not re.match(r"(no|false)$|not\b", _words(" ".join(rest or sentences[1:2])))
    )


def _hedges(text: str) -> bool:
    return bool(re.search(rf"{_CONDITION}|\b(?:then|would|will|however|must|reject\w*)\b", _words(text)))


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub("[❌❎✗✘⛔🚫👎]", " not ", text.casefold())))
