"""An installed agent as a runner: finding its process warm, or starting one where the session stands."""

import asyncio
import hashlib
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from importlib import import_module

import msgspec

from oarlock.protocol.codec import encode
from oarlock.protocol.content import Message, TextBlock
from oarlock.protocol.errors import OarlockError, RunnerError
from oarlock.protocol.events import Notice
from oarlock.runners import plain
from oarlock.runners.contract import Agent, RunContext, Runner
from oarlock.runners.installed.catalog import Known
from oarlock.runners.installed.discovery import locate, required
from oarlock.runners.installed.handoff import briefing, parts_of
from oarlock.runners.installed.process import AgentProcess, Json
from oarlock.runners.installed.settings import additions
from oarlock.runners.streamed import record, runner_from_stream
from oarlock.tools.threads import in_thread

RESTART_SECONDS = 0.3


class _Token(msgspec.Struct):
    """`run` makes it differ from turn to turn. `prompt` is a digest of the system prompt that it began with."""

    session: str
    run: str
    prompt: str
    state: Json = {}


def installed_runner(name: str, known: Known, idle_timeout: float) -> Runner:
    async def stream(ctx: RunContext) -> AsyncGenerator[plain.Plain, None]:
        token = msgspec.json.decode(ctx.resume_token, type=_Token) if ctx.resume_token else None
        # An agent keeps the system prompt of a session, so another prompt takes another session.
        prompt = _digest(ctx.agent, known)
        token = token if token and token.prompt == prompt else None
        process, is_new = await _process(ctx, name, known, idle_timeout, token)
        parts = await briefing(ctx, ctx.history if is_new else ())
        parts += await parts_of(ctx, Message("user", (*ctx.attachments, TextBlock(ctx.message))))

        def session() -> plain.Session:
            process.token = encode(_Token(process.session, ctx.run_id, prompt, process.state)).decode()
            return plain.Session(process.token)

        process.begin_turn()
        try:
            async with aclosing(process.turn(ctx, parts)) as events:
                async for event in events:
                    # Only once it has answered: until then it may not have the briefing.
                    yield session()
                    yield event
            yield session()
        except (LookupError, TypeError, AttributeError) as error:
            raise process.failed(f"sent a message that is not of its protocol ({error!r})") from error
        finally:
            await process.end_turn()
            with suppress(OarlockError):
                for event in (late := process.last_words()) + ([session()] if late else []):
                    await record(ctx, event)

    stream.__name__ = name
    return runner_from_stream(stream, capabilities=known.capabilities)


async def _process(
    ctx: RunContext, name: str, known: Known, idle_timeout: float, token: _Token | None
) -> tuple[AgentProcess, bool]:
    """A process that is ready for a turn, and whether it knows nothing of the conversation yet."""
    agent, warm = ctx.agent, ctx.kept.get("agent")
    if isinstance(warm, AgentProcess):
        before = warm.agent
        unchanged = all(getattr(before, part) == getattr(agent, part) for part in ("setup", "options", "servers"))
        if warm.usable and unchanged and _rules(before) == _rules(agent) and token and warm.token == ctx.resume_token:
            return warm, False
        warm.close_soon()
        await warm.closed()
    path = required(locate(name, known, os.environ)).path or ""
    adapter = await in_thread(import_module, f"oarlock.runners.installed.{known.protocol}")

    async def start(resume: str | None, again: bool = True) -> AgentProcess:
        process: AgentProcess = adapter.Process(ctx, known, path, idle_timeout, resume)
        ctx.kept["agent"] = process
        try:
            await process.started()
        except BaseException as error:
            died = isinstance(error, RunnerError) and not process.usable
            process.close_soon()
            await process.closed()
            if not (died and again):
                raise
            # It has been sent nothing yet. Two opencodes that start together race to make one database.
            await asyncio.sleep(RESTART_SECONDS)
            return await start(resume, again=False)
        return process

    if token is None:
        return await start(None), True
    try:
        process = await start(token.session)
    except RunnerError:
        process = await start(None)
        await ctx.emit(Notice(f"{known.title} could not take up its own session, so it is given ours from the log."))
        return process, True
    process.state = token.state
    return process, False


def _digest(agent: Agent, known: Known) -> str:
    extra = "" if known.protocol == "acp" else additions(agent)
    return hashlib.sha256(encode([agent.setup.spec.system_prompt, extra])).hexdigest()[:16]


def _rules(agent: Agent) -> list[tuple[str, str]]:
    return [(rule.effect, rule.text) for rule in agent.policy.rules]
