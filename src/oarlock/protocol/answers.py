"""What someone said, as the answer to a given request."""

from collections.abc import Sequence

import msgspec

from oarlock.protocol.errors import ConfigError
from oarlock.protocol.requests import Answer, Request

MAX_ANSWER_CHARS = 1_000_000

Said = str | bool | Sequence[str] | Answer


def answer_to(request: Request, said: Said) -> Answer:
    """Raises ConfigError for what does not answer it."""
    answer = _read(request, said)
    try:
        answer = msgspec.convert(msgspec.structs.asdict(answer), Answer)
    except msgspec.ValidationError as error:
        raise ConfigError(f"That is not a valid Answer: {error}.") from None
    if len(answer.text) > MAX_ANSWER_CHARS:
        raise ConfigError(f"The answer has {len(answer.text):,} characters; the limit is {MAX_ANSWER_CHARS:,}.")
    if answer.decision == "deny":
        return answer
    if request.kind == "question":
        return _reply(request, answer)
    if answer.decision == "reply":
        raise ConfigError(f"{said!r:.100} does not answer this {request.kind} request. Say 'allow' or 'deny'.")
    if answer.decision == "allow_session" and request.grant is None:
        raise ConfigError(f"Request {request.id} must be asked each time, so it can only be allowed once. Say 'allow'.")
    return answer


def _read(request: Request, said: Said) -> Answer:
    match said:
        case Answer():
            return said
        case bool():
            return Answer("allow" if said else "deny")
        case "allow" | "allow_session" if request.kind != "question":
            return Answer("allow" if said == "allow" else "allow_session")
        case "deny" if "deny" not in request.options:
            return Answer("deny")
        case str():
            return Answer("reply", said)
        case [*choices]:
            return Answer("reply", choices=tuple(choices))
    raise ConfigError(f"{said!r:.100} is not an answer. Give a str, a list of choices, a bool or an Answer.")


def _reply(request: Request, answer: Answer) -> Answer:
    given = answer.choices or ((answer.text,) if answer.text.strip() else ())
    given = given if request.options else tuple(filter(None, [" ".join(given)]))
    wanted = f"{'any' if request.multiple else 'one'} of: {', '.join(request.options)}" if request.options else "text"
    if answer.decision != "reply" or not given or (len(given) > 1 and not request.multiple):
        raise ConfigError(f"Request {request.id} is a question. Answer with {wanted}.")
    if not request.options:
        return Answer("reply", given[0])
    loosely = {option.strip().casefold(): option for option in request.options}
    choices = []
    for choice in given:
        if choice not in request.options and choice.strip().casefold() not in loosely:
            raise ConfigError(f"{choice!r:.100} is not among the options. Answer with {wanted}.")
        choices.append(choice if choice in request.options else loosely[choice.strip().casefold()])
    chosen = tuple(dict.fromkeys(choices))
    return Answer("reply", ", ".join(chosen), chosen)
