"""Reads from an agent's error message how long it is until a limit lifts."""

import re
from datetime import datetime, timedelta

from dateutil import parser, tz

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
