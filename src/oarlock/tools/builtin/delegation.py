"""Agent and Skill: handing work to a subagent, and loading instructions on demand."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from oarlock.protocol.access import Access
from oarlock.protocol.content import ToolSpec
from oarlock.protocol.events import Result
from oarlock.protocol.spec import AgentSpec
from oarlock.tools.arguments import invalid
from oarlock.tools.builtin.base import Arguments, Builtin
from oarlock.tools.contract import ToolContext, ToolReply

GENERAL = "general-purpose"
#: Before a reference, tells `delegate` that a saved agent is meant.
SAVED = "saved:"


def _chosen(field: str, name: str, known: Collection[str]) -> Access:
    if name not in known:
        raise invalid(f"`{field}` is {name!r:.100}. Choose from: {', '.join(known)}")
    return Access("custom", name, read_only=True)


class AgentArguments(Arguments):
    prompt: Annotated[str, Meta(min_length=1, description="The whole task, and what the answer should hold.")]
    subagent_type: Annotated[str, Meta(description="Which subagent.")] = GENERAL
    description: Annotated[str, Meta(description="The task in a few words, for the user.")] = ""


class Agent(Builtin[AgentArguments]):
    """Read-only in itself: each of the subagent's own calls is judged."""

    description = (
        "Hand a task to a subagent, and get its final answer. It sees nothing of this conversation, so say all that "
        "it needs. Use it for work that would fill your context, and make several calls in one reply for tasks that "
        "can run side by side. The subagents:"
    )
    arguments = AgentArguments
    read_only = True
    local = False

    def __init__(self, agents: Mapping[str, str] | None = None) -> None:
        super().__init__(agents)
        self._names = list(agents or ())

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        return _chosen("subagent_type", self.parse(input).subagent_type, self._names)

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        args = self.parse(input)
        return _answer(await ctx.delegate(args.subagent_type, args.prompt))


class SavedAgentArguments(Arguments):
    input: Annotated[str, Meta(min_length=1, description="The whole task. It sees nothing of this conversation.")]


class SavedAgent(Builtin[SavedAgentArguments]):
    """A saved agent as another's tool."""

    description = ""
    arguments = SavedAgentArguments
    read_only = True
    local = False

    def __init__(self, reference: str, saved: AgentSpec) -> None:
        super().__init__()
        self.spec = ToolSpec(saved.name, saved.description or f"Ask the agent {saved.name}.", self.spec.input_schema)
        self._reference = reference

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        return _answer(await ctx.delegate(SAVED + self._reference, self.parse(input).input))


def _answer(result: Result) -> ToolReply:
    if result.status == "success":
        return ToolReply(result.text or "(The subagent gave no answer.)")
    said = result.error.message if result.error else result.text
    return ToolReply(f"The subagent did not finish ({result.status}). {said}".strip(), is_error=True)


class SkillText(NamedTuple):
    description: str
    body: str
    folder: str


class SkillArguments(Arguments):
    skill: Annotated[str, Meta(description="The skill's name.")]
    args: Annotated[str, Meta(description="What to apply it to, if it takes anything.")] = ""


class Skill(Builtin[SkillArguments]):
    description = "Load this project's instructions for a kind of task, before you begin such a task. The skills:"
    arguments = SkillArguments
    read_only = True
    local = False
    max_result_chars = 100_000

    def __init__(self, skills: Mapping[str, SkillText] | None = None) -> None:
        self._skills = skills or {}
        super().__init__({name: skill.description for name, skill in self._skills.items()})

    def access(self, input: dict[str, Any], ctx: ToolContext) -> Access:
        return _chosen("skill", self.parse(input).skill, self._skills)

    async def run(self, input: dict[str, Any], ctx: ToolContext) -> ToolReply:
        args = self.parse(input)
        skill = self._skills[args.skill]
        unused = f"\n\nApply it to: {args.args}" if args.args and "$ARGUMENTS" not in skill.body else ""
        body = skill.body.replace("$ARGUMENTS", args.args)
        return ToolReply(f"The files that this skill names are in {skill.folder}\n\n{body}{unused}")
