"""Agents that speak the Agent Client Protocol, each as a local process.

A `Link` is one process, a `Session` one conversation in it, and a `Turn` one call's view of what
the agent reports. What differs between agents is data, in `profiles`.
"""

from pyflow.vendors._acp.settings import AgentSettings
from pyflow.vendors._base import Site, Vendor

__all__ = ["AcpSettings"]


class AcpSettings(AgentSettings):
    """The entry point. It loads the vendor only when a run needs one."""

    def build(self, site: Site) -> Vendor:
        from pyflow.vendors._acp.vendor import AcpVendor

        return AcpVendor(self, site)
