"""`sessions.py RUNNER`: two sessions at once, closed, and one of them resumed. Any runner will do, as it is."""

import asyncio
import sys

from oarlock import Runtime


async def main(runner: str) -> None:
    async with Runtime() as rt:
        (await rt.discover(runner)).require(runner)
        one, two = await rt.open(runner=runner), await rt.open(runner=runner)
        print(f"Sessions {one.id} and {two.id}")
        ask = "My boat is called {}. Say its name and nothing else."
        for result in await asyncio.gather(one.prompt(ask.format("Petrel")), two.prompt(ask.format("Tern"))):
            print(result.text)
        await one.close()
        await two.close()

    async with Runtime() as rt, await rt.open(resume=one.id) as again:
        await again.send("What is my boat called?")
        async for event in again.events():
            if event.type == "request_opened":
                await again.answer(event.request.id, "deny")
            elif event.type == "result" and event.status != "waiting":
                print(event.error.message if event.error else event.text)
                break


asyncio.run(main(sys.argv[1] if sys.argv[1:] else "native"))
