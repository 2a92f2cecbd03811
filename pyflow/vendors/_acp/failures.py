"""Turns an agent's error message into an `AgentError` of the right kind.

Agents agree on no codes, and most pass on their provider's words, so the words decide.
"""

import json
import re
from datetime import datetime, timedelta

from dateutil import parser, tz

from pyflow._base.text import headline
from pyflow.errors import AgentError, ErrorKind
from pyflow.vendors._acp.link import SIGNED_OUT, Refusal
from pyflow.vendors._acp.profiles import Profile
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
    + r"|rate.?limit|too many requests|overloaded|resource.exhausted"
    r"|at capacity|(exhausted your|no) capacity",
    "model_refused": r"model.?not.?found|model\b.{0,80}(not exist|not found|not supported)",
}
# Seconds. A limit that lifts later than this is a spent quota, whatever it is called.
_LONG_WAIT = 600
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = r"(\d+(?:\.\d+)?) ?(ms|[smhd])[a-z]*"
_DURATION = re.compile(
    rf"(?:(?:try again|retry|resets?) (?:in|after) |retryDelay\W+)((?:{_AMOUNT},? ?(?:and )?)+)",
    re.IGNORECASE,
)
_MOMENT = re.compile(
    r"(?:try again|resets?) (?:at |on )?"
    r"(?P<when>[\w ,-]{0,30}?\d(?::\d\d){0,2}(?:\s?[ap]m|:\d\d(?![:\d]|\s?[ap]m)))"
    r"(?: \(?(?P<zone>UTC|\w+(?:/[\w+-]+)+))?",
    re.IGNORECASE,
)


def kind_of(refusal: Refusal) -> ErrorKind:
    account = f"{refusal.code} {refusal} {json.dumps(refusal.data)}"[:4000]
    found = (kind for kind, sign in _SIGNS.items() if re.search(sign, account, re.I | re.S))
    kind: ErrorKind = next(found, "vendor")
    is_long = kind == "rate_limit" and (seconds_to_wait(account) or 0) > _LONG_WAIT
    return "quota" if is_long else kind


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


def seconds_to_wait(message: str, now: datetime | None = None) -> float | None:
    """For "try again in 1m30s", "resets 8pm (UTC)", "try again at Jan 2nd, 2027 8:24 PM" and such.

    A time with no zone is local, as the agent runs on this machine.
    """
    if found := _DURATION.search(message):
        amounts = re.findall(_AMOUNT, found[1].lower())
        return sum(float(amount) * _SECONDS[unit] for amount, unit in amounts)
    if not (found := _MOMENT.search(message)) or not (zone := tz.gettz(found["zone"])):
        return None
    now = (now or datetime.now()).astimezone(zone)
    # Seconds are cut off in such messages, so the limit may last to the end of the minute.
    today = now.replace(hour=0, minute=0, second=59, microsecond=0)
    # What the message leaves out is taken from today, unless that gives a time in the past.
    for days in (0, 1, 365):
        try:
            then = parser.parse(found["when"], default=today + timedelta(days))
        except (ValueError, OverflowError):
            return None
        if (wait := then.timestamp() - now.timestamp()) >= 0:
            return wait
    return None
