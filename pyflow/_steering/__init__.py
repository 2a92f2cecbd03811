"""Watching and steering one agent call while the others go on."""
