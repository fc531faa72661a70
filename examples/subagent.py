"""Hand part of a task to a subagent, and watch it work."""

import asyncio

from oarlock import query

AGENTS = {
    "auditor": {
        "description": "Looks for security faults in one file.",
        "prompt": "You audit code. Report each fault as path:line and one sentence.",
        "tools": ["Read", "Grep"],
    }
}


async def main() -> None:
    async for event in query("Have the auditor check each Python file, and sum up.", agents=AGENTS):
        if event.type == "child" and event.event.type == "tool_started":
            print(f"{event.agent}: {event.event.name} {event.event.summary}")
        elif event.type == "result":
            print(event.text)


asyncio.run(main())
