"""Agents that speak the Agent Client Protocol, each as a local process.

A `Link` is one process, a `Session` one conversation in it, and a `Turn` one call's view of what
the agent reports. What differs between agents is data, in `profiles`.
"""

from pyflow.vendors._acp.settings import AcpSettings

__all__ = ["AcpSettings"]
