"""What a shell command line does, as far as can be told without running it.

`syntax` cuts a line into simple commands, `programs` is the table of those that only read, and
`looks` says what each then looks at. `line` goes through the commands with these. What is not
understood does more than read.
"""

from pyflow.vendors._shell.line import Line, examine

__all__ = ["Line", "examine"]
