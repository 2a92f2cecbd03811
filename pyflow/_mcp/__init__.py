"""The MCP server: agent calls and flow runs for a client that is trusted less than its operator.

server       the protocol
tools        what a client can do
views        what it is shown
agent_calls  one turn of a conversation, as a run of the flow in `hire`
runner       the client's runs in this process: started once, waited for, stopped
register     which key started which run, on disk
allowance    what the operator allows, over all of those runs together
"""
