"""The permission gate: the guards in their order, and the request that puts a call to a person."""

import copy
import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from oarlock.permissions.decisions import Allow, Ask, Decision, Deny, Rewrite
from oarlock.permissions.policy import Call, Policy
from oarlock.protocol.access import Access
from oarlock.protocol.codec import encode
from oarlock.protocol.errors import HookError
from oarlock.protocol.ids import new_id
from oarlock.protocol.requests import Answer, Request
from oarlock.runners.callbacks import call_back, describe
from oarlock.runners.contract import Agent, RunContext
from oarlock.runners.hooks import Hook, call_hook, matching

AccessOf = Callable[[dict[str, Any]], Access]


class Verdict(NamedTuple):
    """A decision, the input and access that it is about, and what `allow_session` would grant."""

    decision: Decision
    input: dict[str, Any]
    access: Access
    grant: str | None = None


def policy_of(ctx: RunContext) -> Policy:
    policy = ctx.agent.policy
    approved = policy.mode == "plan" and ctx.transcript.scope.run.plan_approved
    return dataclasses.replace(policy, mode="default") if approved else policy


def has_callbacks(agent: Agent) -> bool:
    return bool(agent.can_use_tool or agent.hooks.get("PreToolUse") or agent.hooks.get("PermissionRequest"))


async def judge_call(ctx: RunContext, call_id: str, name: str, input: dict[str, Any], access_of: AccessOf) -> Verdict:
    """When a guard changes the input, the others judge it anew. Each changes it at most once, so this ends."""
    policy = policy_of(ctx)
    # None stands for the deny rules and `can_use_tool`, which come after the hooks.
    guards: list[Hook | None] = [None]
    if ctx.agent.hooks:
        guards[:0] = matching(ctx.agent.hooks, ctx.hook_input("PreToolUse", tool=name))
    opinion: Decision | None = None
    while True:
        call = Call(name, input, access_of(input))
        for guard in guards:
            said = await (_hook(ctx, guard, call_id, call) if guard else _callback(ctx, policy, call))
            if isinstance(said, Deny):
                return Verdict(said, input, call.access)
            changed = said.value if isinstance(said, Rewrite) else said.input if isinstance(said, Allow) else None
            if changed is not None and changed != input:
                if (checked := _as_input(changed)) is None:
                    return Verdict(
                        Deny(f"A guard changed the input to {changed!r:.200}, not a dict."), input, call.access
                    )
                input, opinion = checked, Allow() if isinstance(said, Allow) else None
                guards.remove(guard)
                break
            if isinstance(said, Allow | Ask) and not isinstance(opinion, Ask):
                opinion = said
        else:
            if None not in guards and (denial := policy.forbids(call)):
                return Verdict(denial, input, call.access)
            decision, grant = policy.judge(call, opinion, ctx.root.granted)
            verdict = Verdict(decision, input, call.access, grant)
            asks = isinstance(decision, Ask) and ctx.agent.hooks
            return await _in_place_of_a_person(ctx, call_id, name, verdict, access_of) if asks else verdict


async def _in_place_of_a_person(
    ctx: RunContext, call_id: str, name: str, verdict: Verdict, access_of: AccessOf
) -> Verdict:
    """The first PermissionRequest hook with an opinion decides. An input that it changes must pass the deny rules."""
    assert isinstance(verdict.decision, Ask)
    about = {"call_id": call_id, "tool": name, "input": verdict.input, "target": verdict.access.target or ""}
    why = {"prompt": verdict.decision.reason, "trigger": "mode" if verdict.grant else "guard"}
    data, policy = ctx.hook_input("PermissionRequest", **about, **why), policy_of(ctx)
    for hook in matching(ctx.agent.hooks, data):
        try:
            said = await call_hook(hook, data, Allow, Deny)
        except HookError as error:
            said = Deny(str(error))
        if isinstance(said, Allow) and said.input not in (None, verdict.input):
            if (changed := _as_input(said.input)) is None:
                return verdict._replace(decision=Deny(f"A guard changed the input to {said.input!r:.200}, not a dict."))
            call = Call(name, changed, access_of(changed))
            return Verdict(policy.forbids(call) or Allow(), changed, call.access)
        if said is not None:
            return verdict._replace(decision=said)
    return verdict


def _as_input(value: Any) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(encode(value), type=dict[str, Any])
    except (TypeError, ValueError):
        return None


async def _hook(ctx: RunContext, hook: Hook, call_id: str, call: Call) -> Any:
    data = ctx.hook_input("PreToolUse", call_id=call_id, tool=call.name, input=call.input)
    try:
        return await call_hook(hook, data, Allow, Deny, Ask, Rewrite)
    except HookError as error:
        return Deny(str(error))


async def _callback(ctx: RunContext, policy: Policy, call: Call) -> Decision | None:
    if (denial := policy.forbids(call)) or ctx.agent.can_use_tool is None:
        return denial
    try:
        said = await call_back(ctx.agent.can_use_tool, call.name, copy.deepcopy(call.input))
    except (Exception, SystemExit) as error:
        return Deny(f"The permission check failed, so the call was blocked: {describe(error)}")
    if isinstance(said, bool):
        return Allow() if said else Deny()
    if said is None or isinstance(said, Allow | Deny | Ask):
        return said
    return Deny(f"can_use_tool returned {said!r}; it must return True, False, None, Allow, Deny or Ask.")


def judge_answer(ctx: RunContext, request: Request, answer: Answer, access_of: AccessOf) -> Verdict:
    """An approval covers what the person was shown, and nothing that is forbidden by now."""
    access = access_of(request.input)
    decision: Decision
    if not answer.allows:
        decision = Deny(f"The user declined this call. {answer.text}".strip())
    elif access.target != request.target:
        decision = Deny(f"The approval was for {request.target}, but that path now leads to {access.target}.")
    else:
        decision = policy_of(ctx).forbids(Call(request.tool, request.input, access)) or Allow()
    return Verdict(decision, request.input, access)


def denial_text(denial: Deny) -> str:
    return f"Permission denied. {denial.reason}".strip()


def new_request(ctx: RunContext, **fields: Any) -> Request:
    made: dict[str, Any] = {
        "id": new_id("req"),
        "session_id": ctx.session_id,
        "root_id": ctx.root.session_id,
        "run_id": ctx.run_id,
        "agent": "/".join(filter(None, (ctx.root.run.started.agent, ctx.agent.name))),
        "held": not ctx.agent.capabilities.durable,
        "metadata": ctx.agent.setup.metadata,
    }
    return Request(opened_at=time.time(), **made, **fields)


def request_for(ctx: RunContext, call_id: str, name: str, verdict: Verdict, diff: str | None) -> Request:
    target = verdict.access.target
    targets = ", ".join(filter(None, [target, *(access.target for access in verdict.access.also)]))
    return new_request(
        ctx,
        question=f"Allow {name}: {targets or encode(verdict.input).decode()}",
        detail=verdict.decision.reason if isinstance(verdict.decision, Ask) else "",
        call_id=call_id,
        tool=name,
        input=verdict.input,
        target=target,
        diff=diff,
        grant=verdict.grant,
    )
