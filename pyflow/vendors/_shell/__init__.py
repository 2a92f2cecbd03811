"""What a shell command line does, as far as can be told without running it.

`syntax` cuts a line into simple commands, `programs` is the table of those that only read, and
`line` goes through the commands with it. What is not understood does more than read.
"""

from pyflow.vendors._shell.line import Line, examine, looked_at, ripgrep_skips_ignored
from pyflow.vendors._shell.searches import required_text

__all__ = ["Line", "examine", "looked_at", "required_text", "ripgrep_skips_ignored"]
