"""What this install has: its models, and what is wrong with it."""

import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import get_args

from oarlock.models.config import Tier
from oarlock.models.endpoint import canonical_name, find_endpoint
from oarlock.models.providers import PROVIDERS
from oarlock.models.remote import HttpModel
from oarlock.protocol.codec import encode
from oarlock.protocol.errors import ConfigError, OarlockError
from oarlock.protocol.names import SECRET
from oarlock.protocol.records import Finding, ModelInfo
from oarlock.runtime import validation
from oarlock.runtime.services import Services
from oarlock.store import agents, lookups, schedules
from oarlock.store.database import Connection
from oarlock.tools.process import find_program

_PROGRAMS = {
    "bash": "the Bash tool and commands in graphs",
    "git": "worktrees",
    "rg": "a faster Grep",
    "sandbox-exec" if sys.platform == "darwin" else "bwrap": "the sandbox",
}


async def models(services: Services) -> list[ModelInfo]:
    await services.vault.refresh()
    config, environ = services.config, services.model_environ()
    tiers: dict[str, list[str]] = {}
    for tier in get_args(Tier):
        with suppress(ConfigError):
            tiers.setdefault(":".join(canonical_name(tier, environ, config)), []).append(tier)
    usual = (f"{provider}:{id}" for provider, row in PROVIDERS.items() for id in row.tiers or ())
    found = []
    for name in dict.fromkeys([*tiers, *config.models, *usual]):
        problem, prices, window = None, None, None
        try:
            # With a stand-in for the key at first, so that a model has its prices before it can be used.
            endpoint = find_endpoint(name, "none", None, {}, environ, config)
            listing = await HttpModel(endpoint, services.pool, config.idle_timeout).listing()
            prices, window = listing.tiers[0][1] if listing.tiers else None, listing.context_window
            find_endpoint(name, None, None, {}, environ, config)
        except ConfigError as error:
            problem = str(error)
        rate_in, rate_out = (prices.input, prices.output) if prices else (None, None)
        found.append(ModelInfo(name, tuple(tiers.get(name, ())), problem, rate_in, rate_out, window))
    return found


async def findings(services: Services) -> list[Finding]:
    found = []
    for subject, check in (("store", _store), ("keys", _keys), ("tools", _tools), ("agents", _agents)):
        try:
            async for finding in check(services):
                found.append(finding)
        except OarlockError as error:
            found.append(Finding(subject, "problem", str(error)))
    for name, purpose in _PROGRAMS.items():
        path = find_program(name, os.environ)
        found.append(
            Finding(name, "ok", path) if path else Finding(name, "absent", f"Not on PATH. It is for {purpose}.")
        )
    with suppress(ConfigError):  # A broken config.toml is reported above.
        for info in (await services.runners.discover(("claude", "codex"), False)).items:
            text = info.path or "registered" if info.found else f"To install it: {info.install}"
            found.append(Finding(info.name, "ok" if info.found else "absent", text))
    return found


async def _store(services: Services) -> AsyncIterator[Finding]:
    def check(db: Connection) -> str:
        return str(db.execute("PRAGMA quick_check(1)").fetchone()[0]) if db.dialect == "sqlite" else "ok"

    place, said = services.store.db.place, await services.store.db.run(check)
    yield Finding("store", "ok", place) if said == "ok" else Finding("store", "problem", f"{place}: {said}")
    if stranded := await lookups.orphans(services.store):
        advice = f"Start a worker, or run: oarlock resume {next(iter(stranded))}"
        text = f"{len(stranded)} could go on, and have no process. {advice}"
        yield Finding("runs", "problem", text)
    for schedule in await schedules.listed(services.store):
        if schedule.next_at and schedule.next_at < time.time() - 60:
            why = schedule.note or "Nothing fires it. Run: oarlock worker"
            yield Finding(f"schedule {schedule.name}", "problem", f"It is overdue. {why}")


async def _keys(services: Services) -> AsyncIterator[Finding]:
    vault = services.vault
    await vault.refresh()
    yield Finding("secrets", "problem" if vault.problem else "ok", vault.problem or f"{len(vault.names)} stored.")
    environ = services.model_environ()
    for variable in dict.fromkeys(filter(None, (row.key_variable for row in PROVIDERS.values()))):
        where = "the environment" if os.environ.get(variable, "").strip() else "the secrets"
        is_set = bool(environ.get(variable, "").strip())
        yield Finding(variable, "ok" if is_set else "absent", f"Set in {where}." if is_set else "Not set.")
    endpoint = find_endpoint(None, None, None, {}, environ, services.config)
    yield Finding("default model", "ok", f"{endpoint.provider}:{endpoint.id} at {endpoint.host}")


async def _tools(services: Services) -> AsyncIterator[Finding]:
    tools = await services.tools.list()
    yield Finding("tools", "ok", f"{sum(not info.error for info in tools)} can be used.")
    for info in tools:
        if info.error:
            yield Finding(f"tool {info.name}", "problem", f"{info.origin}: {info.error}")


async def _agents(services: Services) -> AsyncIterator[Finding]:
    for spec in await agents.latest(services.store):
        try:
            await validation.check(services, spec, {spec.name: spec})
            for name in SECRET.findall(encode([spec.api_key, spec.headers, spec.env, spec.mcp_servers]).decode()):
                services.vault.get(name)
        except ConfigError as error:
            yield Finding(f"agent {spec.name}", "problem", str(error))
