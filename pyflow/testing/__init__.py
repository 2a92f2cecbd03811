"""Test flows with no key, no agent and no cost."""

from pyflow.testing._fake import FakeVendor

__all__ = ["FakeVendor"]
