"""Runs that work on files of their own, and bringing their change into the project."""
