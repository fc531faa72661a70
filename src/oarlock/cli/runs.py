"""`oarlock runs` and `cost`."""

from typing import Annotated, Any

from msgspec.structs import asdict
from typer import Argument, Option

from oarlock import CostRow, RunDetail, RunInfo, Runtime
from oarlock.cli.attend import attend
from oarlock.cli.command import JsonFlag, LimitFlag, StoreFlag, execute, group
from oarlock.cli.flags import Flags, Text, added_to, with_flags
from oarlock.cli.render import age, brief, dollars, show_list, show_table, who
from oarlock.cli.terminal import say, say_diff, say_json
from oarlock.project.documents import comma_separated
from oarlock.protocol.codec import encode

app = group("List runs, show one as a tree, run one again, and compare two.")
Id = Annotated[str, Argument(help="A run.")]


def _cost(run: RunInfo) -> str:
    """It has a cost once it has a result."""
    return "" if run.cost_usd is None and run.ended_at is None else dollars(run.cost_usd)


def _status(run: RunInfo) -> str:
    return f"waits for the host {run.awaited_host}" if run.awaited_host else run.status


def _took(run: RunInfo) -> str:
    return "" if run.ended_at is None else f"{run.ended_at - run.started_at:.1f} s"


@app.command("list")
def list_(
    agent: Annotated[Text, Option(metavar="NAME", help="Only this agent's, wherever it ran.")] = None,
    status: Annotated[Text, Option(help="Such as running, waiting, success or error.")] = None,
    schedule: Annotated[Text, Option(metavar="NAME", help="Only this schedule's.")] = None,
    search: Annotated[Text, Option(metavar="WORDS", help="Only those with these in their title, agent or id.")] = None,
    limit: LimitFlag = 50,
    after: Annotated[Text, Option(metavar="ID", help="The page after this run.")] = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List the runs, newest first."""

    def row(run: RunInfo) -> tuple[str, ...]:
        return run.id, _status(run), f"{age(run.started_at)} ago", _cost(run), who(run), run.title

    async def body(rt: Runtime) -> None:
        wanted: Any = status
        found = await rt.runs.list(
            agent=agent, status=wanted, schedule=schedule, search=search, limit=limit, after=after
        )
        show_list(found, as_json, row, "There are no runs.")
        if len(found) == limit and not as_json:
            say(f"For more: --after {found[-1].id}", "dim")

    execute(store, body)


@app.command()
def show(id: Id, store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Show a run's tree, with what each part cost, and its result."""

    async def body(rt: Runtime) -> None:
        run, tree = await rt.runs.get(id), await rt.runs.tree(id)
        if as_json:
            return say_json(encode({**asdict(run), "tree": tree}))
        depths, rows = dict[str | None, int](), []
        for item in tree:
            depth = depths[item.id] = depths.get(item.parent_id, -1) + 1
            tokens = f"{item.input_tokens:,} in, {item.output_tokens:,} out" if item.input_tokens else ""
            rows.append(
                ("  " * depth + (who(item) or "agent"), item.id, _status(item), _took(item), _cost(item), tokens)
            )
        show_table(rows)
        say(f"\n> {brief(run.input)}\n\n{f'error: {run.error.message}' if run.error else run.text}".rstrip(), err=False)
        return None

    execute(store, body)


@app.command()
@with_flags
def rerun(
    flags: Flags,
    id: Id,
    version: Annotated[int | None, Option(help="Another version of its saved agent.")] = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the same prompt again in a new session, with what the flags change. Its tools run again too."""

    async def body(rt: Runtime) -> int:
        options, past = flags(), await rt.runs.get(id)
        if options["permissions"]:
            setups = [
                e.setup async for e in rt.events(past.session_id) if e.type == "configured" and e.seq <= past.seq + 1
            ]
            spec = setups[-1].spec if version is None else await rt.agents.get(f"{past.agent}@{version}")
            options["permissions"] = added_to(spec.permissions, options["permissions"])
        run = await rt.runs.rerun(id, version=version, **options)
        code = await attend(rt, run.session_id, run.events(), as_json)
        if not as_json:
            say(f"To compare: oarlock runs compare {past.id} {run.id}", "dim")
        return code

    execute(store, body)


@app.command()
def compare(first: Id, second: Id, store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Show two runs side by side: what was set differently, and what came of it."""

    def column(run: RunDetail) -> list[object]:
        used = (
            run.steps,
            len(run.tool_calls),
            f"{run.input_tokens:,}",
            f"{run.output_tokens:,}",
            _cost(run),
            _took(run),
        )
        return [run.id, who(run), run.model or "", run.status, *used]

    async def body(rt: Runtime) -> None:
        found = await rt.runs.compare(first, second)
        if as_json:
            return say_json(encode(found))
        labels = ("", "agent", "model", "status", "steps", "tool calls", "tokens in", "tokens out", "cost", "time")
        show_table(list(zip(labels, column(found.first), column(found.second), strict=True)))
        for name, values in found.changes.items():
            if name not in ("name", "version", "model"):
                say(f"\n{name}:\n" + "\n".join(f"  {brief(encode(value).decode())}" for value in values), err=False)
        say("" if found.diff else "\nThe answers are the same.", err=False)
        return say_diff(found.diff, err=False) if found.diff else None

    execute(store, body)


def cost(
    by: Annotated[str, Option(metavar="A,B", help="Any of day, agent and model.")] = "agent",
    since: Annotated[Text, Option(metavar="DATE", help="The first day, in UTC: 2026-03-01.")] = None,
    until: Annotated[Text, Option(metavar="DATE", help="The last day.")] = None,
    agent: Annotated[Text, Option(metavar="NAME", help="Only this agent's, with those that it called.")] = None,
    store: StoreFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what was spent. `oarlock runs show` has the cost of one run's tree."""

    def figures(row: CostRow) -> list[str]:
        unpriced = f" + {row.unpriced_calls:,} unpriced" if row.unpriced_calls else ""
        spent = (
            dollars(row.nanodollars / 1e9) + unpriced if row.calls > row.unpriced_calls or not row.calls else "unpriced"
        )
        return [f"{row.calls:,}", f"{row.input_tokens:,}", f"{row.output_tokens:,}", spent]

    async def body(rt: Runtime) -> None:
        groups = list(dict.fromkeys(comma_separated(by))) or ["agent"]
        report = await rt.cost(by=groups, since=since, until=until, agent=agent)
        if as_json:
            return say_json(encode(report))
        rows = [[getattr(row, name) or "(none)" for name in groups] + figures(row) for row in report.items]
        total = ["total", *[""] * (len(groups) - 1), *figures(report.total)]
        return show_table([[*groups, "calls", "tokens in", "tokens out", "cost"], *rows, total])

    execute(store, body)
