"""The permission gate: the guards in their order, and the request that puts a call to a person."""

import copy
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock.permissions.decisions import Allow, Ask, Decision, Deny
from oarlock.protocol.access import Access
from oarlock.protocol.codec import encode
from oarlock.protocol.ids import new_id
from oarlock.protocol.requests import Answer, Request
from oarlock.runners.callbacks import call_back, describe
from oarlock.runners.contract import RunContext

AccessOf = Callable[[dict[str, Any]], Access]


class Verdict(NamedTuple):
    """A decision, and the input and access that it is about."""

    decision: Decision
    input: dict[str, Any]
    access: Access


async def judge_call(ctx: RunContext, name: str, input: dict[str, Any], access_of: AccessOf) -> Verdict:
    policy, access = ctx.agent.policy, access_of(input)
    if denial := policy.forbids(name, access):
        return Verdict(denial, input, access)
    opinion = await _opinion(ctx, name, input)
    if isinstance(opinion, Allow) and opinion.input is not None:
        input, access = opinion.input, access_of(opinion.input)
    return Verdict(policy.forbids(name, access) or policy.judge(name, access, opinion), input, access)


def judge_answer(ctx: RunContext, request: Request, answer: Answer, access_of: AccessOf) -> Verdict:
    """An approval covers what the person was shown, and nothing that is forbidden by now."""
    access = access_of(request.input)
    decision: Decision
    if answer.decision == "deny":
        decision = Deny(f"The user declined this call. {answer.text}".strip())
    elif access.target != request.target:
        decision = Deny(f"The approval was for {request.target}, but that path now leads to {access.target}.")
    else:
        decision = ctx.agent.policy.forbids(request.tool, access) or Allow()
    return Verdict(decision, request.input, access)


async def _opinion(ctx: RunContext, name: str, input: dict[str, Any]) -> Decision | None:
    if ctx.agent.can_use_tool is None:
        return None
    try:
        said = await call_back(ctx.agent.can_use_tool, name, copy.deepcopy(input))
    except Exception as error:
        return Deny(f"The permission check failed, so the call was blocked: {describe(error)}")
    if isinstance(said, bool):
        return Allow() if said else Deny()
    if said is None or isinstance(said, Allow | Deny | Ask):
        return said
    return Deny(f"can_use_tool returned {said!r}; it must return True, False, None, Allow, Deny or Ask.")


def request_for(ctx: RunContext, call_id: str, name: str, verdict: Verdict, diff: str | None) -> Request:
    target = verdict.access.target
    return Request(
        id=new_id("req"),
        session_id=ctx.session_id,
        run_id=ctx.run_id,
        opened_at=time.time(),
        question=f"Allow {name}: {target or encode(verdict.input).decode()}",
        reason=verdict.decision.reason if isinstance(verdict.decision, Ask) else "",
        call_id=call_id,
        tool=name,
        input=verdict.input,
        target=target,
        diff=diff,
    )
