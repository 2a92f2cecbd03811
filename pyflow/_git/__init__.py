"""Worktrees and merges."""
