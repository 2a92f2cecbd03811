"""What every front calls: Python, the command line, the web page, MCP and the test plugin."""
