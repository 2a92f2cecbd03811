"""Common shapes of a flow, built from the public primitives alone.

Every pattern is bounded, tells a failure from an answer, and lets a `BrakeError` through.
"""

from pyflow.patterns._chain import Chain, Decision, Document, Step, chain
from pyflow.patterns._control import Looped, fallback, loop_until, race
from pyflow.patterns._landing import land
from pyflow.patterns._panels import Judgement, Vote, judge, vote
from pyflow.patterns._trial import trial

__all__ = [
    "Chain",
    "Decision",
    "Document",
    "Judgement",
    "Looped",
    "Step",
    "Vote",
    "chain",
    "fallback",
    "judge",
    "land",
    "loop_until",
    "race",
    "trial",
    "vote",
]
