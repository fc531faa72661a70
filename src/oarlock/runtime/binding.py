"""Joining a session's logged setup with the options, code, keys and project files of this process."""

import asyncio
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from oarlock.models.contract import Model
from oarlock.permissions.policy import Call, Policy
from oarlock.permissions.rules import Rule
from oarlock.protocol.access import Access
from oarlock.protocol.blanking import UNMISTAKABLE
from oarlock.protocol.errors import ConfigError
from oarlock.protocol.names import SECRET
from oarlock.protocol.spec import Setup, Subagent
from oarlock.runners.contract import Agent, Unsealed
from oarlock.runners.limits import limit_in
from oarlock.runners.native.loop import native
from oarlock.runners.output import OutputType
from oarlock.runtime.capabilities import capabilities_of, check_honoured, options_in
from oarlock.runtime.merging import merged
from oarlock.runtime.modelling import Models
from oarlock.runtime.options import NAMING_SECRETS, GivenAgent
from oarlock.runtime.registry import SPARE_TOOLS
from oarlock.runtime.resources import Resources
from oarlock.runtime.rulebook import Inherited, Rulebook, check_matchers, check_reachable
from oarlock.runtime.services import Services
from oarlock.runtime.toolbox import Toolbox
from oarlock.runtime.vault import Blanks
from oarlock.tools import builtin
from oarlock.tools.builtin.delegation import GENERAL, SkillText
from oarlock.tools.contract import Tool
from oarlock.tools.mcp.config import Server, checked_server, secrets_in
from oarlock.tools.threads import in_thread

if TYPE_CHECKING:
    from oarlock.project.files import Project

_WEB = {"WebFetch", "WebSearch"}
_GENERAL = Subagent(description="Has your tools and no special instructions: for searches and self-contained tasks.")


class Delegate(NamedTuple):
    """A subagent that can be started. With `only=None` it has the tools of the agent that starts it."""

    definition: Subagent
    model: Model | None
    only: list[Rule] | None
    never: list[Rule]


class Above(NamedTuple):
    """What a child run takes from the run that starts it, beside options."""

    name: str
    rules: Inherited
    secrets: Blanks
    limit: str | None
    #: By provider: the endpoint and key that the nearest agent above has for it.
    credentials: Mapping[str, Mapping[str, Any]]


class Binding:
    """Only what is in `options` overrides the log. What the log needs and this process lacks is an error."""

    def __init__(
        self,
        services: Services,
        logged: Setup,
        options: Mapping[str, Any],
        *,
        mid_run: bool,
        above: Above | None = None,
        for_a_worker: bool = False,
    ) -> None:
        given = self.given = dict(options)
        self.above, self.for_a_worker = above, for_a_worker
        # A saved agent's tools were there when it was saved, and may be registered only where it is to run.
        trusting = for_a_worker and "tools" not in given and bool(above or logged.spec.version)
        if trusting:
            logged = replace(logged, needs={key: names for key, names in logged.needs.items() if key != "tools"})
        runner = services.runners.choose(given.get("runner"), None if "runner" in given else logged.spec.runner)
        self.services, self._can = services, capabilities_of(runner)
        setup = merged(services, logged, given, mid_run=mid_run, our_models=self._can.models)
        if runner is not native or setup.spec.auth or logged.spec.graph:
            check_honoured(self._can, setup, given)
        spec, registry = setup.spec, services.tools
        #: These may name stored secrets, which `given` never holds.
        self.unfilled = {key: value for key in NAMING_SECRETS if (value := given.get(key) or getattr(spec, key))}
        filled = given | {key: services.vault.filled(value) for key, value in self.unfilled.items()}
        self._models = Models(services, spec, filled, ours=self._can.models)
        self._book = Rulebook(setup, self._can.tools, above.rules if above else None)
        self._toolbox = Toolbox(services, setup, given, self._can, trusting)
        self._candidates = self._toolbox.tools
        offered = {name: item for name, item in self._candidates.items() if self._book.offers(name)}
        local = any(registry.is_builtin(item) and getattr(item, "local", False) for item in offered.values())
        local |= self._can.local
        if local and not os.path.isdir(setup.cwd):
            raise ConfigError(f"The session's working directory, {setup.cwd}, is gone. Pass another as `cwd`.")
        self.notices: list[str] = []
        wants_mcp = any(name.startswith("mcp__") for name in spec.allowed_tools or ())
        # A project's rules may be about these too, so narrowing the tools must not shed them.
        ruled = local or wants_mcp or self._toolbox.servers or setup.saved or spec.graph or offered.keys() & _WEB
        project = self._settings(setup) if ruled and spec.project_files and self._can.permissions else None
        policy = self._policy(setup, project, with_texts=local)
        self._servers = self._mcp_servers(
            setup, project if (local or wants_mcp) and "mcp_servers" in self._can.options else None
        )
        if project and setup.trust_project and spec.sandbox and setup.trusted_files is None:
            setup = replace(setup, trusted_files=tuple(project.digests))
        #: The tools that came with a subagent, and that only it has.
        self.private = {t.name: t for agent in (given.get("agents") or {}).values() for t in agent.tools}
        self.delegates = self._delegates(setup, project)
        tools = self._fitted(offered, setup, project)
        named = self._toolbox.code
        pinned = local or any(getattr(server.target, "command", None) for server in self._servers)
        # Another machine would not have the files that hold these rules.
        pinned |= any(lists.deny or lists.ask for lists in (project.permissions.values() if project else ()))
        main, fallback = self._models.main, self._models.fallback
        setup = replace(
            setup,
            spec=replace(
                spec, model=main.name or None, fallback_model=fallback.name if fallback else spec.fallback_model
            ),
            host=services.host_id if pinned else None,
            needs=setup.needs | ({"tools": tuple(named)} if named else {}),
        )
        env = {**os.environ, **(filled.get("env") or {})}
        of_servers = [secret for server in self._servers for secret in secrets_in(server.target, env)]
        secrets = above.secrets if above else services.secrets()
        secrets.add(*self._models.secrets(), *of_servers)
        self.secrets = secrets
        if any(len(secret) >= UNMISTAKABLE and secret in setup.cwd for secret in services.vault.forms):
            raise ConfigError("The working directory's path holds a stored secret, so it cannot be logged.")
        if any(secret in text for pair in (given.get("metadata") or {}).items() for text in pair for secret in secrets):
            raise ConfigError("metadata holds a key or a stored secret, and would be logged as it is. Leave that out.")
        if services.vault.problem and not above:
            self.notices.append(f"Stored secrets are not being redacted. {services.vault.problem}")
        spare = {n: t for n in SPARE_TOOLS if not self._book.disallows(n) and (t := registry.get(n))}
        self.agent = Agent(
            name=above.name if above else "",
            setup=setup,
            runner=runner,
            capabilities=self._can,
            options={} if runner is native else options_in(setup, filled),
            model=main,
            fallback=fallback,
            max_retries=services.config.max_retries,
            tools=tools,
            spare_tools={} if self._can.tools or not self._can.models else spare,
            offers=self._book.offers,
            never=tuple(self._book.never),
            servers=() if "tools" in self._can.options else tuple(self._wanted_servers()),
            instructions={str(path): text for path, text in project.instructions.items() if text} if project else {},
            output=given.get("output_type") or (OutputType(spec.output_schema) if spec.output_schema else None),
            policy=policy,
            can_use_tool=given.get("can_use_tool"),
            hooks=given.get("hooks") or {},
            confine=self._confinement(setup),
            env=services.environment(secrets) | (filled.get("env") or {}),
            secrets=secrets,
            unseal=self._unseal,
            redacts=bool(services.vault.forms),
        )
        if self._can.tools:
            check_reachable(self.agent.hooks, [*self._can.tools, *tools], inherited=above is not None)
        if not setup.saved:  # Or the rule may be meant for an agent below.
            self._book.check_choices("Agent", self.delegates)
            self._book.check_choices("Skill", project.skills if project else ())
        self.notices += self._book.notices + self._check_names({}, [server.name for server in self._servers])

    async def _unseal(self, names: Sequence[str]) -> Unsealed:
        vault, own = self.services.vault, self.unfilled.get("env")
        if not (names or (own and any(map(SECRET.search, own.values())))):
            return Unsealed(self.agent.env, {})
        await vault.refresh()
        return Unsealed({**self.agent.env, **vault.filled(own or {})}, {name: vault.get(name) for name in names})

    def _settings(self, setup: Setup) -> "Project":
        from oarlock.project import files, trust

        cwd = Path(setup.cwd)
        trusted = trust.trusted_digests(self.services.home, files.project_root(cwd))
        pinned = setup.trusted_files if setup.spec.sandbox else None
        if setup.trust_project:
            trusted += pinned or ()
        project = files.load_settings(cwd, None if setup.trust_project and pinned is None else trusted)
        self._book.add_project(project)
        return project

    def _policy(self, setup: Setup, project: "Project | None", *, with_texts: bool) -> Policy:
        services, folders, rules = self.services, (setup.cwd, *setup.add_dirs), tuple(self._book.rules)
        policy = Policy(setup.spec.permission_mode, folders, rules, str(services.home), services.private_paths)
        if project and with_texts:
            from oarlock.project.texts import load_texts

            load_texts(project, Path(setup.cwd), policy.hidden_from(Call("Read", {}, Access("read", os.sep))))
        self.notices += project.notices if project else ()
        return policy

    def _mcp_servers(self, setup: Setup, project: "Project | None") -> list[Server]:
        servers = {
            name: Server(name, checked_server(name, settings, str(path)), guarded=True)
            for path, listed in (project.mcp_servers.items() if project else ())
            for name, settings in listed.items()
        }
        servers |= {name: Server(name, target) for name, target in self._toolbox.servers.items()}
        return [server._replace(secrets=self.services.vault.named_in(server.target)) for server in servers.values()]

    def _delegates(self, setup: Setup, project: "Project | None") -> dict[str, Delegate]:
        def delegate(agent: GivenAgent, source: str, own: bool) -> Delegate:
            definition = agent.definition
            only = None if definition.tools is None else self._book.read(definition.tools, "allow", source, own=own)
            if narrowed := next((rule for rule in only or () if rule.specifier), None):
                raise narrowed.error("a subagent's tools are plain names. Narrow them with `permissions`")
            never = self._book.read(definition.disallowed_tools, "deny", source, own=own)
            for rule in only or () if own else ():
                if rule.tool in self._known() and not self._book.offers(rule.tool):
                    raise rule.error("a subagent cannot have a tool that allowed_tools or disallowed_tools rules out")
                if rule.tool in builtin.BUILTINS and rule.tool not in (*self._candidates, *self._can.tools):
                    raise rule.error("a subagent cannot have a built-in tool that `tools` leaves out")
            model = agent.model or definition.model
            inherits = model in (None, "inherit")
            return Delegate(
                definition, None if inherits else self._models.other(model or "", same_provider=not own), only, never
            )

        found = {GENERAL: Delegate(_GENERAL, None, None, [])}
        for name, (definition, path) in project.agents.items() if project else ():
            try:
                found[name] = delegate(GivenAgent(definition), str(path), own=False)
            except ConfigError as error:
                self.notices.append(f"{path} is left out. {error}")
        given = self.given.get("agents") or {name: GivenAgent(item) for name, item in setup.spec.agents.items()}
        if given and not self._book.offers("Agent"):
            self.notices.append("The subagents cannot be started, as the Agent tool is not among the allowed tools.")
        return found | {name: delegate(agent, f"agents[{name!r}]", own=True) for name, agent in given.items()}

    def _fitted(self, offered: dict[str, Tool], setup: Setup, project: "Project | None") -> dict[str, Tool]:
        """Some built-in tools are made for the session, or left out where they would be of no use."""
        spec, tools = setup.spec, dict[str, Tool]()
        for name, item in offered.items():
            fitted: Tool | None = item
            if isinstance(item, builtin.Agent):
                listing = {name: delegate.definition.description for name, delegate in self.delegates.items()}
                fitted = (
                    builtin.Agent(listing)
                    if self._can.models and spec.max_subagents and spec.max_subagent_depth
                    else None
                )
            elif isinstance(item, builtin.Skill):
                skills = {name: SkillText(*skill) for name, skill in project.skills.items()} if project else {}
                fitted = builtin.Skill(skills) if skills else None
            elif isinstance(item, builtin.WebSearch) and item.engine is None:
                fitted = builtin.WebSearch(engine) if (engine := self._models.search_engine()) else None
                if not fitted and "WebSearch" in (spec.allowed_tools or ()):
                    self.notices.append("WebSearch is not offered. Set SEARXNG_URL or BRAVE_API_KEY for this model.")
            elif isinstance(item, builtin.ExitPlanMode):
                fitted = item if spec.permission_mode == "plan" and not self.above else None
            elif isinstance(item, builtin.AskUserQuestion):
                fitted = None if spec.permission_mode == "dontAsk" else item
            if fitted:
                tools[name] = fitted
        return tools

    def _confinement(self, setup: Setup) -> Any:
        if (sandbox := setup.spec.sandbox) is None:
            return list
        from oarlock.tools.sandbox import Confinement, sandbox_program

        writable = (setup.cwd, *setup.add_dirs, *sandbox.write)
        hidden = (str(self.services.home), *self.services.database_files)
        return Confinement(sandbox_program(os.environ), writable, hidden, sandbox.network)

    def _wanted_servers(self) -> list[Server]:
        return [server for server in self._servers if self._book.may_offer_from(server.name)]

    def _known(self) -> list[str]:
        return [*self._candidates, *self.private, *self._can.tools, *self._toolbox.below, *self.services.tools.names()]

    def _check_names(self, listed: Mapping[str, Tool], unlisted: list[str]) -> list[str]:
        box, spare = self._toolbox, self.agent.spare_tools
        unlisted = [*unlisted, *box.servers_below]
        if not self.above:
            check_matchers(self.agent.hooks, [*self._known(), *listed], [*self.delegates, *box.agents_below], unlisted)
        others = dict.fromkeys([*self._can.tools, *(box.below if self.agent.setup.spec.graph else ())])
        tools = {**others, **spare, **self._candidates, **self.private, **listed}
        return self._book.check(tools, self._known(), unlisted)

    @property
    def limit(self) -> str | None:
        """The name of a limit on cost that it is under."""
        return limit_in(self.agent.setup.spec) or (self.above.limit if self.above else None)

    async def preflight(self) -> None:
        """The checks that take time, and must pass before a run starts."""
        if limit := self.limit:
            await self._models.check_priced(limit)
        if check := getattr(self.agent.confine, "check", None):
            await in_thread(check)

    async def connect(self, resources: Resources) -> list[str]:
        """Start the MCP servers side by side, and add their tools to the agent. Returns notices."""
        agent, servers = self.agent, [server for server in self._wanted_servers() if server not in self.agent.servers]
        if not (resources.connections or servers):
            return []
        from oarlock.tools.mcp.tools import server_tools

        found = await asyncio.gather(*map(server_tools, resources.connect(servers, agent.setup.cwd, agent.env)))
        listed = {item.name: item for tools, _ in found for item in tools or ()}
        answered = {server.name for server, (tools, _) in zip(servers, found, strict=True) if tools is not None}
        problems = self._check_names(listed, [server.name for server in self._servers if server.name not in answered])
        self._toolbox.check_picks(listed, answered)
        wanted = (name for name in listed if self._book.offers(name) and self._toolbox.picks(name))
        tools = {**{name: listed[name] for name in wanted}, **agent.tools}
        self.agent = dataclasses.replace(agent, tools={**agent.tools, **tools})
        return [notice for _, notices in found for notice in notices] + [p for p in problems if p not in self.notices]
