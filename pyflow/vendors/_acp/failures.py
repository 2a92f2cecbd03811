"""Turns an agent's error message into an `AgentError` of the right kind.

Agents agree on no codes, and most pass on their provider's words, so the words decide.
"""

import json
import re

from pyflow._base.text import headline
from pyflow.errors import AgentError, ErrorKind
from pyflow.vendors._acp.link import SIGNED_OUT, Refusal
from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.resets import seconds_to_wait
from pyflow.vendors._too_long import TOO_LONG

# An HTTP status, and not a place in a traceback.
_STATUS = r"(?<!line )(?<!\d:)\b({})\b(?!:\d)"
# In order: a spent quota is also a 429, and so may be a prompt that is too long.
_SIGNS: dict[ErrorKind, str] = {
    "too_long": TOO_LONG.pattern,
    "schema": r"failed to provide valid structured output",
    "cost": r"reached maximum budget",
    "auth": rf"^{SIGNED_OUT} |{_STATUS.format(401)}|authentication.(required|failed|error)"
    r"|unauthenticated|not logged in|missing environment variable\W+\w*(key|token)"
    r"|(invalid|incorrect|missing|no) api.key|api.key (is )?(not valid|missing)",
    "quota": r"(?<!not your )usage.?limit|billing_error|credit balance|out of (extra )?usage"
    r"|(hit|reached) your [\w .-]{0,40}(?<!rate )limit|(hour|weekly|session) limit reached"
    r"|insufficient.(quota|balance|credit)|daily quota|quota.(is.)?exhausted"
    r"|^(?!.*retry ?(in|delay)).*(exceeded your current quota|quota exceeded)",
    "rate_limit": _STATUS.format("429|529")
    + r"|rate.?limit|too many requests|overloaded|resource.exhausted",
    "model_refused": r"model.?not.?found|model\b.{0,80}(not exist|not found|not supported)",
}


def kind_of(refusal: Refusal) -> ErrorKind:
    account = f"{refusal.code} {refusal} {json.dumps(refusal.data)}"[:4000]
    found = (kind for kind, sign in _SIGNS.items() if re.search(sign, account, re.I | re.S))
    return next(found, "vendor")


def explain(refusal: Refusal, name: str, profile: Profile) -> AgentError:
    kind = kind_of(refusal)
    words = str(refusal).removeprefix("Internal error: ")
    message = f"{name}: {headline(words, 400)}"
    if kind == "auth":
        how = profile.sign_in or headline(refusal.sign_in, 300) or "use the agent's own program"
        message = f"{message.rstrip('.')}. To sign in: {how}"
    elif kind == "too_long":
        message = f"{message.rstrip('.')}. Send less, or ask for less, in one call"
    wait = seconds_to_wait(words[:4000]) if kind in ("rate_limit", "quota") else None
    return AgentError(message, kind=kind, raw=words, retry_after=wait)
