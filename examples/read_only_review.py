"""A reviewer that can look, and can neither change anything nor stop to ask."""

from oarlock import query, run_sync

review = query(
    "Review the code in this folder, worst fault first.",
    allowed_tools=["Read", "Glob", "Grep"],
    permissions={"deny": ["Read(.env)"]},
    permission_mode="dontAsk",
    max_turns=30,
)
print(run_sync(review).text)
