"""A run's journal: its rows, the durable file, the fold over it, and matching."""
