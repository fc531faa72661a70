"""Register a tool, save an agent that uses it, run that, and read the run back."""

import asyncio
from datetime import datetime

from oarlock import AgentSpec, Runtime


def clock() -> str:
    """The date and the time here."""
    return datetime.now().astimezone().isoformat(timespec="seconds")


async def main() -> None:
    async with Runtime(store="sqlite:///agents.db") as rt:
        rt.tools.register(clock)
        await rt.agents.save(AgentSpec(name="timekeeper", system_prompt="Use the clock.", tools=["clock"]))
        result = await rt.run("timekeeper", "What time is it?")
        run = await rt.runs.get(result.run_id)
        print(f"{run.agent}@{run.version} called {', '.join(run.tool_calls)}, and said: {run.text}")


asyncio.run(main())
