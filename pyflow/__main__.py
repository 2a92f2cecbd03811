"""`python -m pyflow`."""

from pyflow._cli import main

main()
