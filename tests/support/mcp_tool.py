"""An MCP server on stdio with one tool, `lookup`, which answers "found it"."""

import json
import sys

for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    tool = {"name": "lookup", "description": "Look it up.", "inputSchema": {"type": "object"}}
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "docs", "version": "1"},
        },
        "tools/list": {"tools": [tool]},
        "tools/call": {"content": [{"type": "text", "text": "found it"}]},
    }.get(message["method"])
    body = (
        {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
    )
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}), flush=True)
