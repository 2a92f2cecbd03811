"""The confined process that a flow runs in, and the host's end of the pipes to it."""
