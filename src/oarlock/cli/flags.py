"""The flags that set a session's options, which `run`, `chat` and `acp` share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from msgspec.structs import asdict
from typer import Option

from oarlock import ConfigError, NotFoundError, Permissions, Runtime, Session
from oarlock.cli.command import McpFlag
from oarlock.project.documents import comma_separated, json_object, read_text
from oarlock.runtime.clients import with_logged_lists

Text = str | None
Texts = list[str] | None
Flags = Callable[[], dict[str, Any]]
AgentFlag = Annotated[Text, Option("--agent", metavar="NAME", help="A saved agent, or NAME@3 for a version.")]
ResumeFlag = Annotated[Text, Option("--resume", metavar="ID", help="Go on with this session.")]
ContinueFlag = Annotated[bool, Option("--continue", "-c", help="Go on with this folder's latest session.")]


def _options(
    model: Annotated[Text, Option(help="provider:id, or a tier: fast, default, reasoning.")] = None,
    fallback_model: Annotated[Text, Option(help="Takes over when the model is not available.")] = None,
    base_url: Annotated[Text, Option(metavar="URL", help="The model's endpoint.")] = None,
    effort: Annotated[Text, Option(help="How hard the model thinks: low, medium, high, xhigh or max.")] = None,
    max_tokens: Annotated[int | None, Option(help="The most tokens in one reply.")] = None,
    context_window: Annotated[int | None, Option(help="The model's, in tokens, where it is not known.")] = None,
    output_schema: Annotated[Text, Option(metavar="FILE", help="A JSON Schema that the answer must fit.")] = None,
    system_prompt: Annotated[Text, Option(help="Replace the default system prompt.")] = None,
    append_system_prompt: Annotated[Text, Option(help="Add to the system prompt.")] = None,
    allowed_tools: Annotated[Texts, Option(metavar="A,B", help="Offer only these, and run them unasked.")] = None,
    disallowed_tools: Annotated[Texts, Option(metavar="A,B", help="Never offer these.")] = None,
    permission_mode: Annotated[Text, Option(help="default, acceptEdits, plan, dontAsk or bypassPermissions.")] = None,
    allow: Annotated[Texts, Option(metavar="RULE", help="Run matching calls unasked: 'Bash(git diff:*)'.")] = None,
    ask: Annotated[Texts, Option(metavar="RULE", help="Always ask about matching calls.")] = None,
    deny: Annotated[Texts, Option(metavar="RULE", help="Refuse matching calls: 'Read(.env)'.")] = None,
    sandbox: Annotated[bool | None, Option(help="Confine commands to the folders, with no network.")] = None,
    sandbox_network: Annotated[bool, Option("--sandbox-network", help="A sandbox with the network on.")] = False,
    mcp_config: McpFlag = None,
    memory: Annotated[Texts, Option(metavar="A,B", help="The memory namespaces that it may use.")] = None,
    project_files: Annotated[bool | None, Option(help="Read AGENTS.md, .claude and the like.")] = None,
    trust_project: Annotated[bool | None, Option(help="Let those files allow tools and start servers.")] = None,
    max_budget_usd: Annotated[float | None, Option(help="Stop once the run has cost this much.")] = None,
    max_turns: Annotated[int | None, Option(help="Stop after this many model calls.")] = None,
    cwd: Annotated[Text, Option(metavar="DIR", help="The working directory.")] = None,
    add_dir: Annotated[Texts, Option(metavar="DIR", help="Another folder that the agent may work in.")] = None,
    runner: Annotated[Text, Option(help="native, or an agent that `oarlock runners` lists.")] = None,
    auth: Annotated[Text, Option(help="For Claude Code: api, subscription or inherit.")] = None,
) -> dict[str, Any]:
    if sandbox_network and sandbox is False:
        raise ConfigError("Give --sandbox-network or --no-sandbox, not both.")
    rules = {name: _split(given) for name, given in (("allow", allow), ("ask", ask), ("deny", deny)) if given}
    return {
        "model": model,
        "fallback_model": fallback_model,
        "context_window": context_window,
        "base_url": base_url,
        "effort": effort,
        "max_tokens": max_tokens,
        "system_prompt": system_prompt,
        "append_system_prompt": append_system_prompt,
        "allowed_tools": _split(allowed_tools),
        "disallowed_tools": _split(disallowed_tools),
        "permission_mode": permission_mode,
        "sandbox": {"network": True} if sandbox_network else sandbox,
        "mcp_servers": mcp_config,
        "memory": _split(memory),
        "project_files": project_files,
        "trust_project": trust_project,
        "max_budget_usd": max_budget_usd,
        "max_turns": max_turns,
        "cwd": cwd,
        "add_dirs": add_dir,
        "runner": runner,
        "auth": auth,
        "permissions": rules or None,
        "output_type": None if output_schema is None else _schema(output_schema),
    }


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the flags in place of a command's `flags` parameter. It gets a function that makes options of them."""
    shared, own = inspect.signature(_options).parameters, inspect.signature(command).parameters

    @wraps(command)
    def expanded(**given: Any) -> None:
        values = {name: given.pop(name) for name in shared}
        command(flags=lambda: _options(**values), **given)

    parameters = [*(p for p in own.values() if p.name != "flags"), *shared.values()]
    vars(expanded)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    expanded.__annotations__ = {p.name: p.annotation for p in parameters}
    return expanded


async def open_session(rt: Runtime, flags: Flags, resume: Text, latest: bool, agent: Text) -> Session:
    options = flags()
    if latest and resume is not None:
        raise ConfigError("Give --resume or --continue, not both.")
    if latest and (resume := await rt.latest_session(options["cwd"] or ".")) is None:
        raise NotFoundError("No session has worked in this folder yet. Leave out --continue.")
    if resume and options["permissions"]:
        options["permissions"] = await with_logged_lists(rt, resume, options["permissions"])
    elif agent and options["permissions"]:
        options["permissions"] = added_to((await rt.agents.get(agent)).permissions, options["permissions"])
    return await rt.open(agent=agent, resume=resume, **options)


def added_to(saved: Permissions, rules: dict[str, list[str]]) -> dict[str, list[str]]:
    """A rule on the command line must not drop a saved agent's own."""
    return {effect: [*own, *rules.get(effect, ())] for effect, own in asdict(saved).items()}


def _schema(path: str) -> dict[str, Any]:
    try:
        if schema := json_object(read_text(Path(path))):
            return schema
        raise ValueError("it is empty")
    except ValueError as error:
        raise ConfigError(f"Cannot use {path}: {error}.") from None


def _split(values: Texts) -> Texts:
    return None if values is None else [name for value in values for name in comma_separated(value)]
