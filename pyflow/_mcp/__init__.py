"""The MCP server, a thin front: `tools` are what a client can do, and `views` what it sees."""
