"""What the sessions of one runtime share."""

import asyncio
import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import msgspec

from oarlock.models.config import ModelsConfig
from oarlock.models.contract import Model
from oarlock.models.http import ConnectionPool
from oarlock.models.providers import KEY_VARIABLES, PROVIDERS
from oarlock.protocol.errors import ConfigError, UnavailableError
from oarlock.protocol.fold import Transcript
from oarlock.protocol.spec import Setup
from oarlock.runners.tracing import Tracer
from oarlock.runtime import token
from oarlock.runtime.options import Options
from oarlock.runtime.registry import ToolRegistry
from oarlock.runtime.resources import ResourcePool
from oarlock.runtime.runners import RunnerRegistry
from oarlock.runtime.vault import Blanks, Vault
from oarlock.store import location
from oarlock.store.log import Store

if TYPE_CHECKING:
    from oarlock.runtime.host import Host


Tracing = bool | Literal["content"] | None
TRACING_VARIABLE = "OARLOCK_TRACING"
_TRACING: dict[object, Tracing] = {"": False, "0": False, "false": False, "1": True, "true": True, "content": "content"}


def tracing_wanted(given: Tracing) -> Tracing:
    word = os.environ.get(TRACING_VARIABLE, "").strip() if given is None else str(given)
    if (wanted := _TRACING.get(word.lower())) is None:
        raise ConfigError(f"`tracing` and {TRACING_VARIABLE} are true, false or content, not {word!r:.50}.")
    return wanted


class Services:
    def __init__(
        self, store: str | None, host_id: str | None, max_active_runs: int | None = None, tracing: Tracing = None
    ) -> None:
        self.home, self._place = location.home(), location.place_of(store)
        self.store = Store(self._place)
        self.tracer = Tracer(content=wanted == "content") if (wanted := tracing_wanted(tracing)) else None
        #: Whether it leaves the runs that it is sent to workers, and whether it is one.
        self.detach = self.worker = False
        self.host_id = host_id or location.host_id()
        self.pool = ConnectionPool()
        self.vault = Vault(self.store, self.home / "secret.key")
        self.tools = ToolRegistry(self.home)
        self.runners = RunnerRegistry(lambda: self.config)
        #: Options whose code and secrets any session that needs just those may have.
        self.provided: list[Options] = []
        #: For replaying a run: it takes the place of every model.
        self.stand_in: Model | None = None
        self.resources = ResourcePool()
        self.max_active_runs = max_active_runs
        self.slots = asyncio.Semaphore(max_active_runs) if max_active_runs else None
        #: It starts nothing more; and what it had started has ended, or been left.
        self.closed = self.stopped = False
        self.hosts: set[Host] = set()
        #: By session: the host that holds its lease.
        self.owners: dict[str, Host] = {}
        #: By session and run: the options of those that parked or were queued here, for their code.
        self.kept_code: dict[str, dict[str, Options]] = {}

    @property
    def leaves(self) -> bool:
        """Whether a run that can go on again is left to the workers too."""
        return self.detach and not self.worker

    def reopen(self) -> None:
        """After it has stopped, and maybe on another event loop."""
        self.slots = asyncio.Semaphore(self.max_active_runs) if self.max_active_runs else None
        self.closed = self.stopped = False

    def check_open(self) -> None:
        if self.closed:
            raise UnavailableError("This runtime is closed.")

    def trace_for(self, setup: Setup, session_id: str, run_id: str) -> str:
        return self.tracer.origin(setup, session_id, run_id) if self.tracer else ""

    def forget_code(self, log: Transcript) -> None:
        """Of the runs that have ended."""
        ended = {id for id, result in log.results.items() if result.status != "waiting"}
        if left := {id: code for id, code in self.kept_code.pop(log.session_id, {}).items() if id not in ended}:
            self.kept_code[log.session_id] = left

    def local_owner(self, root_id: str) -> "Host | None":
        host = self.owners.get(root_id)
        return host if host and host.task.get_loop() is asyncio.get_running_loop() else None

    def local_hosts(self, root_id: str) -> "list[Host]":
        """With those that have yet to claim the session."""
        loop = asyncio.get_running_loop()
        hosts = (host for host in tuple(self.hosts) if host.journal.replica.root_id == root_id)
        return [host for host in hosts if host.task.get_loop() is loop and not host.task.done()]

    def secrets(self, *more: str) -> Blanks:
        """The stored secrets, the providers' keys and these."""
        blanks = Blanks(self.vault)
        blanks.add(*(os.environ.get(name, "").strip() for name in KEY_VARIABLES), token.stored(self.home), *more)
        blanks.add(*location.credentials(self._place), *(os.environ.get(name, "") for name in self._own_variables))
        return blanks

    def secrets_for(self, root_id: str, options: Options) -> Blanks:
        """For those who append to a session without hosting it."""
        owner, given = self.owners.get(root_id), [options, *self.kept_code.get(root_id, {}).values()]
        keys = [key for each in given for key in (each.get("api_key") or "", *(each.get("headers") or {}).values())]
        return self.secrets(*keys, *(owner.journal.lease.secrets if owner else ()))

    def environment(self, secrets: Blanks) -> dict[str, str]:
        """For commands."""
        hidden, unset = set(secrets), {*KEY_VARIABLES, *self._own_variables}
        urls = [text for text in location.credentials(self._place) if "://" in text]
        unset.update(name for url in urls for name, value in os.environ.items() if url in value)
        return {name: value for name, value in os.environ.items() if name not in unset and value not in hidden}

    @property
    def _own_variables(self) -> list[str]:
        """Those with the keys to its store and its collector."""
        otlp = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"]
        return ["PGPASSWORD"] * isinstance(self._place, str) + otlp * bool(self.tracer)

    def model_environ(self) -> Mapping[str, str]:
        """A stored secret that is named like a provider's variable stands in for it."""
        unset = [name for name in KEY_VARIABLES if name in self.vault.names and not os.environ.get(name, "").strip()]
        if self.vault.problem and any(os.environ.get(row.key_variable or "") for row in PROVIDERS.values()):
            return os.environ
        return {**os.environ, **{name: self.vault.get(name) for name in unset}} if unset else os.environ

    @cached_property
    def config(self) -> ModelsConfig:
        path = self.home / "config.toml"
        try:
            return msgspec.toml.decode(path.read_text("utf-8-sig"), type=ModelsConfig)
        except (FileNotFoundError, NotADirectoryError):
            return ModelsConfig()
        except (OSError, UnicodeDecodeError, RecursionError, msgspec.DecodeError) as error:
            raise ConfigError(f"Cannot read {path}: {error}") from error

    @cached_property
    def database_files(self) -> tuple[str, ...]:
        databases = filter(None, (self.store.path, self.home / "oarlock.db"))
        return tuple(f"{path}{suffix}" for path in databases for suffix in ("", "-wal", "-shm", "-journal", "-owners"))

    @cached_property
    def private_paths(self) -> tuple[str, ...]:
        return tuple(
            path.casefold() for path in (*self.database_files, str(self.vault.key_file), str(self.home / token.FILE))
        )
