"""The scripted agent, with a will of its own: it crashes, is rate limited, and leaves children."""

import random
import sys
import uuid

from tests.support import scripted_agent

FATES = {
    None: 2000,
    ("crash", "3"): 2,
    ("fail", "429 Too Many Requests: retry in 50ms"): 20,
    ("fail", "500 Internal Server Error"): 10,
    ("spawn", "/dev/null"): 2,
}


class Unreliable(scripted_agent.Agent):
    def directives(self, prompt):
        fate = filter(None, random.choices(list(FATES), list(FATES.values())))
        return [("sleep", str(random.random() / 2)), *fate, ("say", uuid.uuid4().hex)]


Unreliable(sys.argv[1], {}, ["no-resume", "no-load"]).serve()
