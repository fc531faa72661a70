"""Run this once to start a session, and again with the id that it prints to go on with it."""

import sys

from oarlock import create_agent, run_sync

if sys.argv[1:]:
    print(run_sync(create_agent(resume=sys.argv[1]).prompt("What is my boat called?")).text)
else:
    print(run_sync(create_agent(tools=[]).prompt("My boat is called Petrel.")).session_id)
