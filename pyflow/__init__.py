"""Run many coding agents from a small, sandboxed, replayable Python flow."""
