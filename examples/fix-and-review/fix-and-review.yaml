# oarlock agents add examples/fix-and-review/*
# oarlock fix-and-review "Expired tokens are accepted"
description: Fixes a bug, tests the fix, has it reviewed twice, and asks a person.
max_budget_usd: 5
graph:
  nodes:
    - id: fix
      agent: fixer
    - id: tests
      gate: {command: python3 -B -m unittest, on_fail: retry, max_retries: 2}
    - id: correctness
      agent: reviewer
      input: "Review this fix for correctness.\nThe bug: {{ run.input }}\nThe fix: {{ input }}"
    - id: security
      agent: reviewer
      input: "Review this fix for security.\nThe bug: {{ run.input }}\nThe fix: {{ input }}"
    - id: approve
      input: "Correctness: {{ inputs.correctness }}\nSecurity: {{ inputs.security }}"
      gate: {person: Keep this fix?}
  edges:
    - {from: fix, to: tests}
    - {from: tests, to: correctness}
    - {from: tests, to: security}
    - {from: correctness, to: approve}
    - {from: security, to: approve}
  output: "Approved. {{ nodes.fix.output }}"
