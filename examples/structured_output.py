"""Get the answer as a typed value."""

from dataclasses import dataclass

from oarlock import query, run_sync


@dataclass
class Fault:
    path: str
    line: int
    why: str


@dataclass
class Review:
    faults: list[Fault]


result = run_sync(query("Review auth.py", allowed_tools=["Read"], output_type=Review))
for fault in result.output.faults:
    print(f"{fault.path}:{fault.line} {fault.why}")
