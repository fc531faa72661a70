"""What a checker is asked, and whether what it said passes the work. In doubt it does not."""

import re
from typing import Any, NamedTuple

from oarlock.protocol.events import Result
from oarlock.protocol.graph import Gate

_NOUNS = "verdict|result|status|decision|conclusion|review|answer"
_LABEL = rf"(?:(?:final |overall |my )?(?:{_NOUNS})(?: is)? )?"
_NOT = r"(?:not |no |not yet |un|dis|non )"
#: These open a remark as often as they pass anything.
_EVERYDAY = ("ok", "okay", "yes", "good", "fine", "pass", "done")
_DOUBT = (
    r"\b(?:no(?! (?:\w+ )?(?:issue|problem|fault|bug|concern|change|comment)s?\b)|not|\w+n t|false|if|once|when|unless"
    r"|until|provided|only|except|but|pending|with|however|must|should|before|fix|need\w*|requir\w+|fail\w*|reject\w*)\b"
)
REMARK_CHARS = 200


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
    """The phrase is the last sentence; or it is the first, and only a short remark with no doubt in it follows."""
    wanted = _words(phrase)

    def states(sentence: str, negation: str = "") -> bool:
        return bool(re.fullmatch(_LABEL + negation + re.escape(wanted), _words(sentence)))

    def plainly(sentence: str) -> bool:
        return states(sentence) and not re.search(r"[?>~{]|\[ \]", sentence)

    sentences = [part for part in re.split(r"(?<=[.!?])\s+|\n", text) if _words(part)]
    # A code block may hold the work's own words.
    if not sentences or text.rstrip().endswith("```") or any(states(sentence, _NOT) for sentence in sentences):
        return False
    if plainly(sentences[-1]):
        # After "Not" or "Fix this, and I will say:", a line of its own proves nothing.
        lead = sentences[-2] if len(sentences) > 1 else ""
        announces = lead.rstrip("*_ ").endswith(":") and not re.search(rf"\b(?:{_NOUNS})(?: is)?$", _words(lead))
        return not (announces or _words(lead) == "not")
    head, *rest = re.split(r"\s[-\u2013]\s|[,;\u2014]|(?<!verdict):", sentences[0], maxsplit=1, flags=re.I)
    remark = _words(" ".join([*rest, *sentences[1:]]))
    return plainly(head) and wanted not in _EVERYDAY and len(remark) <= REMARK_CHARS and not re.search(_DOUBT, remark)


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub("[❌❎✗✘⛔🚫👎]", " not ", text.casefold())))
