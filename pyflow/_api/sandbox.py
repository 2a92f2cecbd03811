"""Launching a flow's process early. This imports little, so it boots while the rest loads."""

from pyflow._sandbox.launcher import launch

__all__ = ["launch"]
