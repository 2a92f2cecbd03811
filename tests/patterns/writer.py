"""A script in place of a model, that fills in whichever template a chain's step gives it."""

import re

from pyflow.testing import FakeVendor

DECISION = {"question": "Which format?", "choice": "CSV.", "reason": "It is the simplest."}


def filled(template, filling):
    return re.sub(r"<[^>]*>", filling, template)


def draft(prompt, filling="Filled in."):
    template = re.search(r"<template>\n(.*)\n</template>", prompt, re.DOTALL)[1]
    return {"document": filled(template, filling), "decisions": [DECISION]}


def writer():
    return FakeVendor(lambda request: draft(request.prompt))
