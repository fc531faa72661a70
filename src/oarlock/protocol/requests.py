"""What a run needs from a person, and what the person said."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

RequestKind = Literal["permission", "question", "plan", "approval"]


class Answer(Struct, frozen=True):
    """`reply` answers a question, with `choices` or with `text`. The model is told the `text` of a denial too.

    `expired` marks the answer that a request got because its deadline passed.
    """

    decision: Literal["allow", "allow_session", "deny", "reply"]
    text: str = ""
    choices: tuple[str, ...] = ()
    expired: bool = False

    @property
    def allows(self) -> bool:
        return self.decision in ("allow", "allow_session")


class Question(Struct, frozen=True):
    """Free text, or with `options` one of them, or with `multiple` several. `timeout` is in seconds."""

    text: str
    options: Sequence[str] = ()
    multiple: bool = False
    detail: str = ""
    timeout: float | None = None
    default: str | Sequence[str] | None = None
    #: A plan or an approval is answered with allow or deny.
    kind: Literal["question", "plan", "approval"] = "question"


class Request(Struct, frozen=True, kw_only=True):
    """Something that a run waits for. An approval holds for exactly this `input` and `target`."""

    id: str
    session_id: str
    #: The session at the top of its tree: another one, if a subagent or a node asks.
    root_id: str = ""
    run_id: str
    opened_at: float
    kind: RequestKind = "permission"
    #: Who asks: the session's saved agent, its node or subagent, or both as `review/fix`.
    agent: str = ""
    question: str
    detail: str = ""
    call_id: str = ""
    tool: str = ""
    input: dict[str, Any] = {}
    target: str | None = None
    diff: str | None = None
    #: What `allow_session` would allow from now on. None where each call must be asked about.
    grant: str | None = None
    options: tuple[str, ...] = ()
    multiple: bool = False
    deadline: float | None = None
    default: Answer | None = None
    #: Its runner cannot park, so it lasts only as long as the process that opened it.
    held: bool = False
    #: Its session's.
    metadata: dict[str, str] = {}
