"""Joining a session's logged setup with the options, code, keys and project files of this process."""

import asyncio
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from oarlock.models.contract import Model
from oarlock.permissions.policy import Call, Policy
from oarlock.permissions.rules import Rule
from oarlock.protocol.access import Access
from oarlock.protocol.errors import ConfigError
from oarlock.protocol.spec import Setup, Subagent
from oarlock.runners.contract import Agent
from oarlock.runners.native.loop import native
from oarlock.runners.output import OutputType
from oarlock.runtime.merging import lent, merged
from oarlock.runtime.modelling import Models
from oarlock.runtime.options import GivenAgent, Options, suggestion
from oarlock.runtime.resources import Resources
from oarlock.runtime.rulebook import Rulebook, check_matchers, check_reachable
from oarlock.runtime.runners import capabilities_of, check_honoured, options_in
from oarlock.runtime.services import Services
from oarlock.tools import builtin
from oarlock.tools.builtin.delegation import GENERAL, SkillText
from oarlock.tools.contract import Tool
from oarlock.tools.mcp.config import Server, checked_server, secrets_in
from oarlock.tools.threads import in_thread

if TYPE_CHECKING:
    from oarlock.project.files import Project

_SPARE = ("ReadOutput", "BashOutput", "KillShell")
_WEB = {"WebFetch", "WebSearch"}
_GENERAL = Subagent(description="Has your tools and no special instructions: for searches and self-contained tasks.")


class Delegate(NamedTuple):
    """A subagent that can be started. With `only=None` it has the tools of the agent that starts it."""

    definition: Subagent
    model: Model | None
    only: list[Rule] | None
    never: list[Rule]


class Binding:
    """Only what is in `options` overrides the log. What the log needs and this process lacks is an error."""

    def __init__(self, services: Services, logged: Setup, options: Options, *, mid_run: bool) -> None:
        given = self._given = dict[str, Any]({**(lent(services, logged) if services.provided else {}), **options})
        runner = services.runners.choose(given.get("runner"), None if "runner" in given else logged.spec.runner)
        self._services, self._can = services, capabilities_of(runner)
        setup = merged(services, logged, given, mid_run=mid_run, our_models=self._can.models)
        if runner is not native or setup.spec.auth:
            check_honoured(self._can, setup, given)
        spec, registry = setup.spec, services.tools
        self._models, self._book = (
            Models(services, spec, given, ours=self._can.models),
            Rulebook(setup, self._can.tools),
        )
        self._candidates = self._named_tools(setup)
        offered = {name: item for name, item in self._candidates.items() if self._book.offers(name)}
        local = any(registry.is_builtin(item) and getattr(item, "local", False) for item in offered.values())
        local |= self._can.local
        if local and not os.path.isdir(setup.cwd):
            raise ConfigError(f"The session's working directory, {setup.cwd}, is gone. Pass another as `cwd`.")
        self.notices: list[str] = []
        wants_mcp = any(name.startswith("mcp__") for name in spec.allowed_tools or ())
        # A project's rules may be about these too, so narrowing the tools must not shed them.
        ruled = local or wants_mcp or spec.mcp_servers or given.get("mcp_servers") or offered.keys() & _WEB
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
        named = [name for name, item in self._candidates.items() if not registry.is_builtin(item)]
        pinned = local or any(getattr(server.target, "command", None) for server in self._servers)
        main, fallback = self._models.main, self._models.fallback
        setup = replace(
            setup,
            spec=replace(
                spec, model=main.name or None, fallback_model=fallback.name if fallback else spec.fallback_model
            ),
            host=services.host_id if pinned else None,
            needs=setup.needs | ({"tools": tuple(named)} if named else {}),
        )
        env = {**os.environ, **(given.get("env") or {})}
        of_servers = [secret for server in self._servers for secret in secrets_in(server.target, env)]
        secrets = services.secrets(*self._models.secrets(), *of_servers)
        spare = {n: t for n in _SPARE if not self._book.disallows(n) and (t := registry.get(n))}
        self.agent = Agent(
            setup=setup,
            runner=runner,
            capabilities=self._can,
            options={} if runner is native else options_in(setup, given),
            model=main,
            fallback=fallback,
            max_retries=services.config.max_retries,
            tools=tools,
            spare_tools={} if self._can.tools or not self._can.models else spare,
            offers=self._book.offers,
            servers=() if "tools" in self._can.options else tuple(self._wanted_servers()),
            instructions={str(path): text for path, text in project.instructions.items() if text} if project else {},
            output=given.get("output_type") or (OutputType(spec.output_schema) if spec.output_schema else None),
            policy=policy,
            can_use_tool=given.get("can_use_tool"),
            hooks=given.get("hooks") or {},
            confine=self._confinement(setup),
            env=services.environment(secrets) | (given.get("env") or {}),
            secrets=secrets,
        )
        if self._can.tools:
            check_reachable(self.agent.hooks, [*self._can.tools, *tools])
        self._book.check_choices("Agent", self.delegates)
        self._book.check_choices("Skill", project.skills if project else ())
        self.notices += self._book.notices + self._check_names({}, [server.name for server in self._servers])

    def _named_tools(self, setup: Setup) -> dict[str, Tool]:
        registry, spec = self._services.tools, setup.spec
        usual = registry.builtin_names() if "tools" in self._can.options else ()
        items = self._given.get("tools") or (usual if spec.tools is None else spec.tools)
        tools: dict[str, Tool] = {}
        for item in items:
            found = registry.get(item) if isinstance(item, str) else item
            if found is None:
                raise ConfigError(f"Unknown tool {item!r} in tools. {suggestion(str(item), registry.names())}")
            if tools.setdefault(found.name, found) is not found:
                raise ConfigError(
                    f"Two tools are named {found.name!r}. Leave one out, or rename it with @tool(name=...)."
                )
        return (
            tools | {"Agent": builtin.Agent()} if spec.agents and self._can.models and "Agent" not in tools else tools
        )

    def _settings(self, setup: Setup) -> "Project":
        from oarlock.project import files, trust

        cwd = Path(setup.cwd)
        trusted = trust.trusted_digests(self._services.home, files.project_root(cwd))
        pinned = setup.trusted_files if setup.spec.sandbox else None
        if setup.trust_project:
            trusted += pinned or ()
        project = files.load_settings(cwd, None if setup.trust_project and pinned is None else trusted)
        self._book.add_project(project)
        return project

    def _policy(self, setup: Setup, project: "Project | None", *, with_texts: bool) -> Policy:
        services, folders, rules = self._services, (setup.cwd, *setup.add_dirs), tuple(self._book.rules)
        policy = Policy(setup.spec.permission_mode, folders, rules, str(services.home), services.private_paths)
        if project and with_texts:
            from oarlock.project.files import load_texts

            load_texts(project, Path(setup.cwd), policy.hidden_from(Call("Read", {}, Access("read", os.sep))))
        self.notices += project.notices if project else ()
        return policy

    def _mcp_servers(self, setup: Setup, project: "Project | None") -> list[Server]:
        servers = {
            name: Server(name, checked_server(name, settings, str(path)), guarded=True)
            for path, listed in (project.mcp_servers.items() if project else ())
            for name, settings in listed.items()
        }
        own = self._given.get("mcp_servers") or setup.spec.mcp_servers
        return list((servers | {name: Server(name, target) for name, target in own.items()}).values())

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
        given = self._given.get("agents") or {name: GivenAgent(item) for name, item in setup.spec.agents.items()}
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
                fitted = item if spec.permission_mode == "plan" else None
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
        hidden = (str(self._services.home), *self._services.database_files)
        return Confinement(sandbox_program(os.environ), writable, hidden, sandbox.network)

    def _wanted_servers(self) -> list[Server]:
        return [server for server in self._servers if self._book.may_offer_from(server.name)]

    def _known(self) -> list[str]:
        return [*self._candidates, *self.private, *self._can.tools, *self._services.tools.names()]

    def _check_names(self, listed: Mapping[str, Tool], unlisted: list[str]) -> list[str]:
        check_matchers(self.agent.hooks, [*self._known(), *listed], self.delegates, unlisted)
        spare = self.agent.spare_tools
        tools = {**dict.fromkeys(self._can.tools), **spare, **self._candidates, **self.private, **listed}
        return self._book.check(tools, self._known(), unlisted)

    async def preflight(self) -> None:
        """The checks that take time, and must pass before a run starts."""
        if self.agent.setup.spec.max_budget_usd is not None:
            await self._models.check_priced()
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
        tools = {**{name: item for name, item in listed.items() if self._book.offers(name)}, **agent.tools}
        self.agent = dataclasses.replace(agent, tools={**agent.tools, **tools})
        return [notice for _, notices in found for notice in notices] + [p for p in problems if p not in self.notices]
