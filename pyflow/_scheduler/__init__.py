"""When an agent call may start, and its turns at a vendor."""
