"""Shakes hands as Codex or Claude Code, and answers a prompt with the messages in SAYS."""

import json
import os
import sys

RESULTS = {"thread/start": {"thread": {"id": "s"}}, "turn/start": {"turn": {"id": "t"}}}

for line in sys.stdin:
    message, replies = json.loads(line), []
    if "id" in message:
        replies = [{"id": message["id"], "result": RESULTS.get(message["method"], {})}]
    elif message.get("type") == "control_request":
        version = os.environ["VERSION"]
        hello = {"hooks_applied": True, "hook_on_failure_supported": version > "2", "claude_code_version": version}
        response = {"subtype": "success", "request_id": message["request_id"], "response": hello}
        replies = [{"type": "control_response", "response": response}]
    if message.get("method") == "turn/start" or message.get("type") == "user":
        replies += json.loads(os.environ["SAYS"].replace("PROMPT", message.get("uuid", "")))
    for reply in replies:
        print(json.dumps(reply), flush=True)
