"""One prompt, one answer, from a script that is not async."""

from oarlock import query, run_sync

result = run_sync(query("What does this project do?", allowed_tools=["Read", "Glob", "Grep"]))
print(result.text)
print(f"{result.usage.input_tokens} tokens in, cost in dollars: {result.cost_usd}")
