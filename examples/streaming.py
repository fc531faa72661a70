"""Watch an agent work, event by event."""

import asyncio

from oarlock import query


async def main() -> None:
    async for event in query("Find and fix the bug in auth.py", allowed_tools=["Read", "Edit", "Bash"]):
        if event.type == "text_delta":
            print(event.text, end="")
        elif event.type == "tool_started":
            print(f"\n[{event.name}] {event.summary}")
        elif event.type == "result":
            print(f"\n{event.error.message if event.error else event.status}, session {event.session_id}")


asyncio.run(main())
