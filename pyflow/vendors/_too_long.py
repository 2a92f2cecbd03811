"""How providers and agents say that a prompt or an answer is too long.

They share no code for it: it comes as a 400, a 413, or even a 429. Trying again cannot help.
"""

import re

TOO_LONG = re.compile(
    r"(prompt|input|request|session|message)( entity| is)?.too.(long|large)"
    r"|maximum (context|prompt) length|context.?(length|window).?exceeded"
    r"|(exceeds?|out of room in) (the )?(model's |available )?context"
    r"|input token count.{0,40}exceeds|reason: max_output_tokens|output token maximum",
    re.IGNORECASE,
)
