"""`Runtime.runs`: listing runs, reading one back, running it again, and comparing two."""

import builtins
from typing import Any, NamedTuple, Unpack, get_args

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from oarlock.protocol.errors import ConfigError
from oarlock.protocol.events import Configured, Event, Result, UserMessage
from oarlock.protocol.names import suggestion
from oarlock.protocol.records import Comparison, RunDetail, RunInfo, RunStatus
from oarlock.protocol.spec import AgentSpec, Setup
from oarlock.runtime import following, references
from oarlock.runtime.admission import check_not_sealed
from oarlock.runtime.journal import Journal
from oarlock.runtime.merging import CREDENTIALS, without_model
from oarlock.runtime.nesting import bind
from oarlock.runtime.options import Options, checked_options
from oarlock.runtime.replica import Replica
from oarlock.runtime.run import Run
from oarlock.runtime.services import Services
from oarlock.runtime.session import Session
from oarlock.runtime.sessions import Sessions
from oarlock.store import lookups
from oarlock.tools.contract import Attachment

_STATUSES = get_args(RunStatus)


class _Past(NamedTuple):
    info: RunInfo
    setup: Setup | None
    prompt: UserMessage | None
    events: builtins.list[Event]
    #: Whether something was said in its session before it.
    follows: bool


class Runs:
    """The runs in the store, whichever process hosts them."""

    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store

    async def list(
        self,
        session_id: str | None = None,
        *,
        agent: str | None = None,
        status: RunStatus | None = None,
        schedule: str | None = None,
        search: str | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> builtins.list[RunInfo]:
        """Newest first, and without children unless they are the `agent`'s. `after` is the last id of the page before.

        `search` has words that must all be in a run's title, its agent's name or its id, in any case.
        With a `session_id`, that session's runs with all their children, in the order that they began.
        """
        if session_id is not None:
            if any(value is not None for value in (agent, status, schedule, search, limit, after)):
                raise ConfigError("A session's runs are listed whole. Give a session, or filters, not both.")
            return await lookups.runs(self._store, await lookups.root(self._store, session_id))
        if status is not None and status not in _STATUSES:
            raise ConfigError(f"Unknown status {status!r}. {suggestion(str(status), _STATUSES)}")
        after = after and (await lookups.find(self._store, after, "run")).id
        return await lookups.recent_runs(self._store, limit, after, agent, status, schedule, search)

    async def get(self, id: str) -> RunDetail:
        return _detail(await self._past(id))

    async def tree(self, id: str) -> builtins.list[RunInfo]:
        """The run and all below it, each after its parent."""
        found = await lookups.find(self._store, id, "run")
        runs, children = await lookups.runs(self._store, found.root_id), dict[str | None, builtins.list[RunInfo]]()
        for run in runs:
            children.setdefault(run.parent_id, []).append(run)

        def from_(run: RunInfo) -> builtins.list[RunInfo]:
            return [run, *(below for child in children.get(run.id, ()) for below in from_(child))]

        return from_(next(run for run in runs if run.id == found.id))

    async def rerun(self, id: str, *, version: int | None = None, **options: Unpack[Options]) -> Run:
        """Start the same prompt in a new session, after the same conversation and with the same options but these.

        It runs its tools again. With a `version`, it takes what that version of the saved agent changes.
        """
        past, services = await self._past(id), self._services
        if past.info.parent_id or not (past.setup and past.prompt):
            why = (
                f"It is a part of {past.info.parent_id}; run that again" if past.info.parent_id else "It has no prompt"
            )
            raise ConfigError(f"Run {past.info.id} cannot be run again. {why}.")
        await (replica := Replica(self._store, past.info.session_id)).refresh()
        check_not_sealed(replica.transcript)
        setup = past.setup if version is None else await self._at_version(past.setup, version)
        blocks = [block for block in past.prompt.content if block.type == "file"]
        files = [Attachment(block.name, block.media_type, await self._store.blob(block.blob)) for block in blocks]
        given, fork = checked_options(options), None
        if past.follows:
            await bind(services, setup, given, mid_run=False)  # So that an error leaves no fork behind.
            fork = (await Sessions(services).fork(past.info.session_id, before=past.info.id)).id
            with Journal(Replica(self._store, fork)) as journal:
                await journal.claim()
                await journal.conclude(lambda: [Configured(setup, session_id=fork)])
        session = Session(services, given, fork, one_run=True, start_from=None if fork else setup)
        return await session.send(past.prompt.own_text, attachments=files)

    async def _at_version(self, setup: Setup, version: int) -> Setup:
        """What the run's caller had overridden stays, unless the two versions differ in it."""
        spec = setup.spec
        if spec.version is None:
            raise ConfigError("That run was not a saved agent's, so there are no versions to choose from.")
        new = await references.required(self._services, f"{spec.name}@{version}")
        old = await references.find(self._services, f"{spec.name}@{spec.version}")
        changed = [name for name, value in asdict(new).items() if not old or value != getattr(old, name)]
        if {"model", "runner", *CREDENTIALS} & set(changed):
            setup, changed = without_model(setup), [*changed, "model", "auth", *CREDENTIALS]
        needs = {name: names for name, names in setup.needs.items() if name not in changed}
        spec = replace(setup.spec, **{name: getattr(new, name) for name in changed})
        return replace(setup, spec=spec, needs=needs, saved={})

    async def compare(self, first: str, second: str) -> Comparison:
        from difflib import unified_diff

        pair = await self._past(first), await self._past(second)
        a, b = map(_detail, pair)
        ours, theirs = (_options(past.setup) | {"input": run.input} for past, run in zip(pair, (a, b), strict=True))
        changes = {key: (ours.get(key), theirs.get(key)) for key in ours | theirs if ours.get(key) != theirs.get(key)}
        diff = "\n".join(unified_diff(a.text.splitlines(), b.text.splitlines(), a.id, b.id, lineterm=""))
        return Comparison(a, b, changes, diff)

    async def _past(self, id: str) -> _Past:
        found = await lookups.find(self._store, id, "run")
        info, setup, prompt, own, follows = await lookups.run(self._store, found.id), None, None, [], False
        async for event in following.events(self._store, found.session_id, 0, False):
            if event.run_id == info.id:
                own.append(event)
            elif event.type == "queued" and event.next_run_id == info.id:
                prompt = UserMessage(event.content)
            elif own and event.type == "run_started":
                break
            if event.type == "configured":
                setup = event.setup
            follows |= event.type == "user" and not own
        prompt = next((event for event in own if event.type == "user" and event.source == "user"), prompt)
        return _Past(info, setup, prompt, own, follows)


def _detail(past: _Past) -> RunDetail:
    replies = [event for event in past.events if event.type == "assistant"]
    last = past.events[-1] if past.events else None
    result = next((event for event in reversed(past.events) if event.type == "result"), None)
    if result is None or (result.status == "waiting" and last is not result):
        result = Result("waiting", replies[-1].text if replies else "", steps=len(replies))
    named = past.setup.spec.model if past.setup else None
    return RunDetail(
        **asdict(past.info),
        input=past.prompt.text if past.prompt else "",
        text=result.text,
        output=result.output,
        error=result.error,
        model=next((reply.model for reply in reversed(replies) if reply.model), named),
        steps=result.steps,
        tool_calls=tuple(event.name for event in past.events if event.type == "tool_started"),
    )


def _options(setup: Setup | None) -> dict[str, Any]:
    below = {f"version of {name}": spec.version for name, spec in setup.saved.items()} if setup else {}
    return {**to_builtins(setup.spec if setup else AgentSpec()), "cwd": setup and setup.cwd, **below}
