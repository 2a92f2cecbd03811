"""The flow sends only the options that it sets, so the host has to fill in the same defaults."""

from pyflow import agent
from pyflow._effects.agent_request import AgentRequest


def test_the_host_has_the_defaults_that_the_signature_shows():
    shown = {name: usual for name, usual in agent.__kwdefaults__.items() if name != "schema"}
    assert {name: AgentRequest.model_fields[name].default for name in shown} == shown
