"""What outlives a run: history, decisions and cleanup."""
