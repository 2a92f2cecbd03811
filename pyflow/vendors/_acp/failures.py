"""From an agent's own account of a failure to an `AgentError`.

Agents agree on no codes, and most pass on their provider's words, so the words decide.
"""

import json
import re
from datetime import datetime, timedelta

from pyflow._base.text import headline
from pyflow.errors import AgentError, ErrorKind
from pyflow.vendors._acp.link import SIGNED_OUT, Refusal
from pyflow.vendors._acp.profiles import Profile

# An HTTP status, and not a place in a traceback.
_STATUS = r"(?<!line )(?<!\d:)\b({})\b(?!:\d)"
# In order: a spent quota is also a 429.
_SIGNS: dict[ErrorKind, str] = {
    "auth": rf"^{SIGNED_OUT} |{_STATUS.format(401)}|authentication.(required|failed|error)"
    r"|unauthenticated|not logged in|missing environment variable\W+\w*(key|token)"
    r"|(invalid|incorrect|missing|no) api.key|api.key (is )?(not valid|missing)",
    "quota": r"(?<!not your )usage.?limit|hit your \w* ?limit|billing_error|credit balance"
    r"|insufficient.(quota|balance|credit)|daily quota|quota.(is.)?exhausted"
    r"|^(?!.*retry ?(in|delay)).*(exceeded your current quota|quota exceeded)",
    "rate_limit": _STATUS.format("429|529")
    + r"|rate.?limit|too many requests|overloaded|resource.exhausted",
    "model_refused": r"model.?not.?found|model\b.{0,80}(not exist|not found|not supported)",
}
_WAIT = re.compile(r"(?:try again in|retry in|retry after|retryDelay\W+) ?([\d.]*\d) ?(ms|s|m|h)")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_CLOCK = re.compile(r"try again at (1[0-2]|[1-9]):([0-5]\d) ([AP])M")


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
    wait = _wait(words[:4000]) if kind in ("rate_limit", "quota") else None
    return AgentError(message, kind=kind, raw=words, retry_after=wait)


def _wait(words: str) -> float | None:
    if (found := _WAIT.search(words)) and found[1].count(".") < 2:
        return float(found[1]) * _UNITS[found[2]]
    if found := _CLOCK.search(words):
        now = datetime.now()
        hour = int(found[1]) % 12 + (12 if found[3] == "P" else 0)
        then = now.replace(hour=hour, minute=int(found[2]), second=59)
        return ((then - now) % timedelta(days=1)).total_seconds()
    return None
