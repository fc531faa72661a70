"""A session remembers its earlier prompts."""

import asyncio

from oarlock import create_agent


async def main() -> None:
    async with create_agent(allowed_tools=["Read", "Glob", "Grep"]) as agent:
        for prompt in ("Which file checks tokens?", "Is it tested?"):
            print((await agent.prompt(prompt)).text)


asyncio.run(main())
